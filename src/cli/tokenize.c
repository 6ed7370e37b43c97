#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/console.h"
#include "engine/api/handles.h"

static furl_status encode(const furl_tokenizer *vocabulary, const buffer *text, uint32_t flags, furl_error *error)
{
    int32_t *tokens;
    size_t count;
    furl_status status = furl_tokenize(vocabulary, text->data, text->length, flags, &tokens, &count, error);
    if (status != FURL_OK)
        return status;
    (void)putchar('[');
    for (size_t i = 0; i < count; i++)
        printf("%s%d", i > 0 ? ", " : "", tokens[i]);
    (void)puts("]");
    furl_free(tokens);
    return FURL_OK;
}

static furl_status read_ids(const json_t *array, size_t id_limit, int32_t *tokens, furl_error *error)
{
    if (!json_is_array(array))
        return fail(error, FURL_BAD_ARGUMENT, "--decode needs a JSON array of ids, such as [1, 2, 3]");
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *item = json_array_get(array, i);
        json_int_t id = json_is_integer(item) ? json_integer_value(item) : -1;
        if (id < 0 || (size_t)id >= id_limit)
            return fail(error, FURL_BAD_ARGUMENT, "item %zu of the array is not a token; use ids from 0 to %zu", i,
                        id_limit - 1);
        tokens[i] = (int32_t)id;
    }
    return FURL_OK;
}

static furl_status decode(const furl_tokenizer *vocabulary, const buffer *json, uint32_t flags, furl_error *error)
{
    json_t *array = json_loadb(json->data, json->length, 0, NULL);
    size_t count = json_array_size(array);
    int32_t *tokens = calloc(count + 1, sizeof *tokens);
    char *text = NULL;
    size_t length;
    furl_status status = tokens ? read_ids(array, tokenizer_size(tokenizer_of(vocabulary)), tokens, error)
                                : fail_memory(error, "tokens");
    if (status == FURL_OK)
        status = furl_detokenize(vocabulary, tokens, count, flags, &text, &length, error);
    if (status == FURL_OK)
        status = print_untrusted(text, length, error);
    furl_free(text);
    free(tokens);
    json_decref(array);
    return status;
}

static int tokenize(int argc, char **argv)
{
    bool no_special = false;
    bool decodes = false;
    const flag flags[] = {
        {"--no-special", NULL, NULL, &no_special, "add no BOS; with --decode, leave out special tokens"},
        {"--decode", NULL, NULL, &decodes, "turn such an array back into text, with no newline added"},
        {0},
    };
    const char *operands[MAX_OPERANDS];
    int exit_code;
    if (!parse_arguments(&tokenize_command, flags, argc, argv, operands, &exit_code))
        return exit_code;
    furl_error error;
    furl_tokenizer *vocabulary;
    buffer input = {0};
    furl_status status = furl_tokenizer_open(operands[0], &vocabulary, &error);
    if (status == FURL_OK && !operands[1])
        status = read_standard_input(TOKENIZER_TEXT_LIMIT, &input, &error);
    else if (status == FURL_OK && !buffer_append_text(&input, operands[1]))
        status = fail_memory(&error, "the text");
    if (status == FURL_OK)
        status = decodes ? decode(vocabulary, &input, no_special ? FURL_SKIP_SPECIAL : 0, &error)
                         : encode(vocabulary, &input, no_special ? 0 : FURL_ADD_SPECIAL, &error);
    buffer_free(&input);
    furl_tokenizer_close(vocabulary);
    return finish_command(status, &error);
}

const command tokenize_command = {
    .name = "tokenize",
    .operands = "MODEL [TEXT]",
    .summary = "Print the token ids of some text, as a JSON array",
    .details = "With no TEXT it reads all of standard input. It needs only the tokenizer's files.",
    .least_operands = 1,
    .most_operands = 2,
    .run = tokenize,
};
