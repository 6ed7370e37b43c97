# The CUDA back end. `make NVCC=` builds without it.
CUDA_OBJECTS := $(BUILD)/src/backend/cuda/absent.o
CUDA_LIBS :=
