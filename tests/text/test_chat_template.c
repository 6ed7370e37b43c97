/* The rules here are those of Transformers, to which tests/oracle/test_templates.py holds them. */
#include <pthread.h>
#include <string.h>

#include "base/checked.h"
#include "base/json.h"
#include "support/files.h"
#include "support/test.h"
#include "text/chat_template.h"

#define HELLO "\"messages\": [{\"role\": \"user\", \"content\": \"Hi\"}]"

static json_t *parse(const char *text)
{
    json_t *json;
    furl_error error;
    assert_ok(json_parse(text, strlen(text), "the request", &json, &error), &error);
    return json;
}

static furl_status render(test_path folder, const char *request_text, buffer *out, furl_error *error)
{
    json_t *request = parse(request_text);
    json_t *untouched = parse(request_text);
    chat_template *chat;
    furl_status status = chat_template_open(folder.text, &chat, error);
    if (status == FURL_OK)
        status = chat_template_render(chat, request, out, error);
    chat_template_close(chat);
    assert_true(json_equal(request, untouched));
    json_decref(request);
    json_decref(untouched);
    return status;
}

static void expect_prompt(test_path folder, const char *request, const char *prompt)
{
    buffer out = {0};
    furl_error error;
    assert_true(buffer_append_text(&out, ">"));
    assert_ok(render(folder, request, &out, &error), &error);
    assert_string_equal(out.data + 1, prompt);
    buffer_free(&out);
}

static void expect_failure(test_path folder, const char *request, furl_status status, const char *message)
{
    buffer out = {0};
    furl_error error;
    assert_true(buffer_append_text(&out, ">"));
    assert_fails(render(folder, request, &out, &error), &error, status, message);
    assert_string_equal(out.data, ">");
    buffer_free(&out);
}

static test_path folder_with(const char *name, const char *text)
{
    test_path folder = temp_folder();
    write_test_text(folder.text, name, text);
    return folder;
}

static void a_template_file_wins_over_the_config_and_that_over_the_legacy_file(void **state)
{
    (void)state;
    test_path folder = folder_with("chat_template.json", "{\"chat_template\": \"legacy\"}");
    expect_prompt(folder, "{" HELLO "}", "legacy");
    write_test_text(folder.text, "tokenizer_config.json", "{\"chat_template\": \"config\"}");
    expect_prompt(folder, "{" HELLO "}", "config");
    write_test_text(folder.text, "chat_template.jinja", "file\n");
    expect_prompt(folder, "{" HELLO ", \"tools\": []}", "file");
    write_test_text(folder.text, "additional_chat_templates/tool_use.jinja", "tools");
    expect_prompt(folder, "{" HELLO ", \"tools\": []}", "tools");
    expect_prompt(folder, "{" HELLO ", \"tools\": null}", "file");
}

static void a_named_list_gives_the_template_for_chat_or_for_tools(void **state)
{
    (void)state;
    test_path folder =
        folder_with("tokenizer_config.json", "{\"chat_template\": [{\"name\": \"rag\", \"template\": \"{% broken\"},"
                                             "{\"name\": \"tool_use\", \"template\": \"tools\"},"
                                             "{\"name\": \"default\", \"template\": \"chat\"}]}");
    expect_prompt(folder, "{" HELLO "}", "chat");
    expect_prompt(folder, "{" HELLO ", \"tools\": [{}]}", "tools");
    folder = folder_with("tokenizer_config.json", "{\"chat_template\": {\"tool_use\": \"tools\"}}");
    expect_failure(folder, "{" HELLO "}", FURL_BAD_ARGUMENT, "only chat template is for tool use");
}

static void special_tokens_are_variables_that_a_request_can_replace(void **state)
{
    (void)state;
    test_path folder =
        folder_with("chat_template.jinja", "{{ bos_token }},{{ eos_token }},{{ add_bos_token }},{{ eye }}");
    write_test_text(folder.text, "special_tokens_map.json", "{\"eos_token\": {\"content\": \"</old>\"}}");
    write_test_text(folder.text, "tokenizer_config.json",
                    "{\"bos_token\": \"<s>\", \"eos_token\": \"</s>\", \"add_bos_token\": true}");
    expect_prompt(folder, "{" HELLO "}", "<s>,</old>,,");
    write_test_text(folder.text, "tokenizer_config.json",
                    "{\"added_tokens_decoder\": {}, \"bos_token\": null, \"eos_token\": \"</s>\","
                    "\"extra_special_tokens\": {\"eye\": \"<o>\"}}");
    expect_prompt(folder, "{" HELLO "}", ",</s>,,<o>");
    expect_prompt(folder, "{" HELLO ", \"eos_token\": \"mine\"}", ",mine,,<o>");
}

static void messages_lose_nulls_and_gain_both_names_for_reasoning(void **state)
{
    (void)state;
    expect_prompt(folder_with("chat_template.jinja", "{{ messages, tools, documents, add_generation_prompt }}"),
                  "{\"messages\": [{\"role\": \"a\", \"content\": null, \"reasoning\": \"{{ 1 }}\"}]}",
                  "([{'thinking': '{{ 1 }}', 'role': 'a', 'reasoning': '{{ 1 }}', 'reasoning_content': '{{ 1 }}'}], "
                  "None, None, False)");
}

static void a_final_message_can_be_left_open(void **state)
{
    (void)state;
    const char *plain = "{\"continue_final_message\": true, \"messages\": [{\"content\": \"So \"}]}";
    const char *parts = "{\"continue_final_message\": true, \"messages\": [{\"content\": [{\"text\": \"So\"}, {}]}]}";
    expect_prompt(folder_with("chat_template.jinja", "[{{ messages[0].content }}]"), plain, "[So ");
    expect_prompt(folder_with("chat_template.jinja", "[{{ messages[0].content|trim }}]"), plain, "[So");
    expect_prompt(folder_with("chat_template.jinja", "[{{ messages[0].content[0].text }}]"), parts, "[So");
    expect_failure(folder_with("chat_template.jinja", "content"), plain, FURL_BAD_ARGUMENT, "leaves out part");
}

static void a_bad_request_is_refused_by_name(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"[]", "at least one message"},
        {"{\"messages\": []}", "at least one message"},
        {"{\"messages\": [{}, \"Hi\"]}", "messages[1] must be an object"},
        {"{" HELLO ", \"tools\": {}}", "\"tools\" must be an array"},
        {"{" HELLO ", \"add_generation_prompt\": \"no\"}", "must be true or false"},
        {"{" HELLO ", \"add_generation_prompt\": true, \"continue_final_message\": true}", "cannot both be true"},
        {"{\"messages\": [{}], \"continue_final_message\": true}", "has no text"},
        {"{" HELLO "}", "chat template: line 2: Roles must alternate"},
    };
    test_path folder = folder_with("chat_template.jinja", "a\n{{ raise_exception('Roles must alternate') }}");
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_failure(folder, cases[i][0], FURL_BAD_ARGUMENT, cases[i][1]);
}

static void a_bad_folder_is_refused_by_name(void **state)
{
    (void)state;
    static const struct {
        const char *name;
        const char *text;
        furl_status status;
        const char *message;
    } cases[] = {
        {"config.json", "{}", FURL_NOT_FOUND, "has no chat template"},
        {"tokenizer_config.json", "{\"chat_template\": null}", FURL_NOT_FOUND, "--raw"},
        {"tokenizer_config.json", "{\"chat_template\": 1}", FURL_BAD_FILE, "chat_template: expected a string"},
        {"tokenizer_config.json", "{\"chat_temp", FURL_BAD_FILE, "not valid JSON"},
        {"tokenizer_config.json", "{\"chat_template\": \"{{\"}", FURL_BAD_FILE, "json: chat_template: line 1"},
        {"chat_template.jinja", "\n{% extends 'a' %}", FURL_UNSUPPORTED, "chat_template.jinja: line 2"},
        {"chat_template.jinja", "version https://git-lfs.github.com/spec/v1\n", FURL_BAD_FILE, "git lfs pull"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_failure(folder_with(cases[i].name, cases[i].text), "{}", cases[i].status, cases[i].message);
    expect_failure(test_path_join(temp_folder().text, "absent"), "{}", FURL_NOT_FOUND, "is not a folder");
}

typedef struct {
    const chat_template *chat;
    json_t *request;
    int wrong;
} worker;

static void *render_often(void *data)
{
    worker *w = data;
    const char *name = json_string_value(json_object_get(w->request, "name"));
    for (int i = 0; i < 2000; i++) {
        buffer out = {0};
        w->wrong += chat_template_render(w->chat, w->request, &out, NULL) != FURL_OK ||
                    strcmp(out.data + strlen("<s>a long greeting to "), name) != 0;
        buffer_free(&out);
    }
    return NULL;
}

static void threads_share_one_template(void **state)
{
    (void)state;
    test_path folder = folder_with("chat_template.jinja", "{{ bos_token }}{{ 'a long greeting ' 'to ' + name }}");
    write_test_text(folder.text, "tokenizer_config.json", "{\"bos_token\": \"<s>\"}");
    chat_template *chat;
    furl_error error;
    assert_ok(chat_template_open(folder.text, &chat, &error), &error);
    worker workers[] = {{chat, parse("{" HELLO ", \"name\": \"Al\"}"), 0},
                        {chat, parse("{" HELLO ", \"name\": \"Bo\"}"), 0}};
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, render_often, &workers[0]), 0);
    render_often(&workers[1]);
    assert_int_equal(pthread_join(thread, NULL), 0);
    for (size_t i = 0; i < COUNT_OF(workers); i++) {
        assert_int_equal(workers[i].wrong, 0);
        json_decref(workers[i].request);
    }
    chat_template_close(chat);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_template_file_wins_over_the_config_and_that_over_the_legacy_file),
        cmocka_unit_test(a_named_list_gives_the_template_for_chat_or_for_tools),
        cmocka_unit_test(special_tokens_are_variables_that_a_request_can_replace),
        cmocka_unit_test(messages_lose_nulls_and_gain_both_names_for_reasoning),
        cmocka_unit_test(a_final_message_can_be_left_open),
        cmocka_unit_test(a_bad_request_is_refused_by_name),
        cmocka_unit_test(a_bad_folder_is_refused_by_name),
        cmocka_unit_test(threads_share_one_template),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
