/* Replays what the `tokenizers` library answered; tests/oracle/make_tokenizer_cases.py records it. */
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "support/files.h"
#include "support/test.h"
#include "text/tokenizer.h"

static int read_fixture(void **state)
{
    json_t *root;
    furl_error error;
    assert_ok(json_read_object("tests/text/fixtures", "tokenizers.json", 1 << 20, &root, &error), &error);
    assert_true(json_array_size(json_object_get(root, "variants")) > 0);
    *state = root;
    return 0;
}

static int free_fixture(void **state)
{
    json_decref(*state);
    return 0;
}

static tokenizer *open_variant(const json_t *fixture, const json_t *variant)
{
    const json_t *base =
        json_object_get(json_object_get(fixture, "bases"), json_string_value(json_object_get(variant, "base")));
    json_t *parts = json_deep_copy(json_object_get(base, "parts"));
    json_t *model = json_incref(json_object_get(parts, "model"));
    json_t *changes = json_object_get(variant, "parts");
    (void)json_object_update(model, json_object_get(changes, "model"));
    assert_true(json_object_update(parts, changes) == 0 && json_object_del(parts, "model") == 0);
    char *parts_text = json_dumps(parts, JSON_EMBED);
    char *model_text = json_dumps(model, JSON_EMBED);
    buffer text = {0};
    assert_true(buffer_printf(&text, "{\"model\":{%s,%s},%s}", json_string_value(json_object_get(base, "tables")),
                              model_text, parts_text));
    test_path folder = temp_folder();
    write_test_text(folder.text, "tokenizer.json", text.data);
    tokenizer *opened;
    furl_error error;
    assert_ok(tokenizer_open(folder.text, &opened, &error), &error);
    buffer_free(&text);
    free(parts_text);
    free(model_text);
    json_decref(model);
    json_decref(parts);
    return opened;
}

static token_list read_ids(const json_t *array)
{
    token_list list = {must_allocate(json_array_size(array) + 1, sizeof(int32_t)), json_array_size(array), 0};
    for (size_t i = 0; i < list.count; i++)
        list.ids[i] = (int32_t)json_integer_value(json_array_get(array, i));
    return list;
}

static void check_encode(const char *name, const tokenizer *source, const json_t *text, bool add_special,
                         const json_t *expected)
{
    token_list wanted = read_ids(expected);
    token_list got = {0};
    furl_error error;
    assert_ok(tokenizer_encode(source, json_string_value(text), json_string_length(text), add_special, &got, &error),
              &error);
    if (got.count != wanted.count || (got.count > 0 && memcmp(got.ids, wanted.ids, got.count * sizeof *got.ids) != 0))
        fail_msg("%s: wrong ids for \"%s\"", name, json_string_value(text));
    free(got.ids);
    free(wanted.ids);
}

/* Frees `got`. */
static void check_text(const char *name, buffer *got, const json_t *expected)
{
    if (got->length != json_string_length(expected) || memcmp(got->data, json_string_value(expected), got->length) != 0)
        fail_msg("%s: \"%s\" is not \"%s\"", name, got->data, json_string_value(expected));
    buffer_free(got);
}

static void check_decode(const char *name, const tokenizer *source, const json_t *ids, bool skip_special,
                         const json_t *expected)
{
    token_list list = read_ids(ids);
    buffer got = {0};
    furl_error error;
    assert_ok(tokenizer_decode(source, list.ids, list.count, skip_special, &got, &error), &error);
    check_text(name, &got, expected);
    free(list.ids);
}

static void push_whole_characters(token_stream *stream, int32_t id, buffer *out)
{
    size_t before = out->length;
    furl_error error;
    assert_ok(token_stream_push(stream, id, out, &error), &error);
    json_t *only_if_valid = json_stringn(out->data + before, out->length - before);
    assert_non_null(only_if_valid);
    json_decref(only_if_valid);
}

/* Wherever the prompt ends, its text and the continuation's make up the whole. */
static void check_streams(const char *name, const tokenizer *source, const json_t *ids, const json_t *expected)
{
    token_list list = read_ids(ids);
    for (size_t cut = 0; cut <= list.count; cut++) {
        token_stream *head;
        token_stream *tail;
        buffer got = {0};
        furl_error error;
        assert_ok(token_stream_open(source, NULL, 0, false, &head, &error), &error);
        assert_ok(token_stream_open(source, list.ids, cut, false, &tail, &error), &error);
        for (size_t i = 0; i < list.count; i++)
            push_whole_characters(i < cut ? head : tail, list.ids[i], &got);
        assert_ok(token_stream_finish(tail, &got, &error), &error);
        check_text(name, &got, expected);
        token_stream_close(head);
        token_stream_close(tail);
    }
    free(list.ids);
}

static void every_variant_encodes_decodes_and_streams_as_the_library_does(void **state)
{
    const json_t *texts = json_object_get(*state, "texts");
    const json_t *variants = json_object_get(*state, "variants");
    for (size_t v = 0; v < json_array_size(variants); v++) {
        const json_t *variant = json_array_get(variants, v);
        const char *name = json_string_value(json_object_get(variant, "name"));
        const json_t *encoded = json_object_get(variant, "encoded");
        tokenizer *source = open_variant(*state, variant);
        for (size_t i = 0; i < json_array_size(texts); i++) {
            const json_t *decoded = json_array_get(json_object_get(variant, "decoded"), i);
            check_encode(name, source, json_array_get(texts, i), true, json_array_get(encoded, i));
            check_decode(name, source, json_array_get(encoded, i), false, decoded);
            check_streams(name, source, json_array_get(encoded, i), decoded);
        }
        check_encode(name, source, json_array_get(texts, 1), false, json_object_get(variant, "bare"));
        check_decode(name, source, json_array_get(encoded, 2), true, json_object_get(variant, "skipping"));
        check_decode(name, source, json_object_get(variant, "noise"), false, json_object_get(variant, "noise_decoded"));
        tokenizer_close(source);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_variant_encodes_decodes_and_streams_as_the_library_does)};
    return cmocka_run_group_tests(tests, read_fixture, free_fixture);
}
