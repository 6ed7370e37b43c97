#include <sched.h>

#include "base/host.h"
#include "support/files.h"
#include "support/test.h"

static void version_2_takes_the_tightest_ancestor(void **state)
{
    (void)state;
    test_path mount = temp_folder();
    test_path membership = write_test_text(mount.text, "self", "0::/pod/box\n");
    write_test_text(mount.text, "pod/cpu.max", "350000 100000\n");
    write_test_text(mount.text, "pod/box/cpu.max", "max 100000\n");
    write_test_text(mount.text, "pod/memory.max", "max\n");
    write_test_text(mount.text, "pod/box/memory.max", "1000\n");
    write_test_text(mount.text, "pod/box/memory.current", "900\n");
    write_test_text(mount.text, "pod/box/memory.stat", "anon 400\ninactive_file 300\nactive_file 200\n");
    assert_int_equal(cgroup_cores(membership.text, mount.text), 3);
    assert_int_equal(cgroup_available_bytes(membership.text, mount.text), 600);

    write_test_text(mount.text, "pod/box/cpu.max", "50000 100000\n");
    write_test_text(mount.text, "pod/box/memory.current", "2000\n");
    assert_int_equal(cgroup_cores(membership.text, mount.text), 1);
    assert_int_equal(cgroup_available_bytes(membership.text, mount.text), 0);
}

static void version_1_in_a_container_finds_its_limits_at_the_mount(void **state)
{
    (void)state;
    test_path mount = temp_folder();
    test_path membership =
        write_test_text(mount.text, "self", "5:cpuset:/other\n4:memory:/docker/1\n3:cpu,cpuacct:/docker/1\n");
    write_test_text(mount.text, "cpu/cpu.cfs_quota_us", "400000\n");
    write_test_text(mount.text, "cpu/cpu.cfs_period_us", "100000\n");
    write_test_text(mount.text, "cpu/other/cpu.cfs_quota_us", "100000\n");
    write_test_text(mount.text, "cpu/other/cpu.cfs_period_us", "100000\n");
    write_test_text(mount.text, "memory/memory.limit_in_bytes", "5000\n");
    write_test_text(mount.text, "memory/memory.usage_in_bytes", "2000\n");
    write_test_text(mount.text, "memory/memory.stat", "inactive_file 1\ntotal_inactive_file 500\n");
    assert_int_equal(cgroup_cores(membership.text, mount.text), 4);
    assert_int_equal(cgroup_available_bytes(membership.text, mount.text), 3500);

    write_test_text(mount.text, "cpu/cpu.cfs_quota_us", "-1\n");
    write_test_text(mount.text, "memory/memory.limit_in_bytes", "9223372036854771712\n");
    assert_int_equal(cgroup_cores(membership.text, mount.text), SIZE_MAX);
    assert_int_equal(cgroup_available_bytes(membership.text, mount.text), SIZE_MAX);
}

static void missing_or_garbled_files_set_no_limit(void **state)
{
    (void)state;
    test_path mount = temp_folder();
    assert_int_equal(cgroup_cores(test_path_join(mount.text, "absent").text, mount.text), SIZE_MAX);
    test_path membership = write_test_text(mount.text, "self", "nonsense\n0::/\n");
    write_test_text(mount.text, "cpu.max", "100000\n");
    assert_int_equal(cgroup_cores(membership.text, mount.text), SIZE_MAX);
    assert_int_equal(cgroup_available_bytes(membership.text, mount.text), SIZE_MAX);
}

static void cores_follow_the_affinity_mask(void **state)
{
    (void)state;
    cpu_set_t before;
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_getaffinity(0, sizeof before, &before), 0);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    assert_int_equal(host_cores(), 1);
    assert_int_equal(sched_setaffinity(0, sizeof before, &before), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(version_2_takes_the_tightest_ancestor),
        cmocka_unit_test(version_1_in_a_container_finds_its_limits_at_the_mount),
        cmocka_unit_test(missing_or_garbled_files_set_no_limit),
        cmocka_unit_test(cores_follow_the_affinity_mask),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
