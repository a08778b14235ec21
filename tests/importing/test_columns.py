"""From columns to messages, and the report of a file's faults."""

import base64

import pytest


def test_options_map_columns_by_any_spelling_of_their_names(read):
    content = "Send On,Order ID,Customer,Urgency,Keep For\n2027-03-04T09:00Z,7,acme,-3,1h\n"
    options = "--at-column send_on --key-column orderId --group-column CUSTOMER --priority-column urgency"
    assert read(content, *options.split(), "--ttl-column", "Keep For", "--on-conflict", "replace") == [
        {
            "at": "2027-03-04T09:00:00.000Z",
            "key": "7",
            "group": "acme",
            "priority": -3,
            "ttl": "1h",
            "onConflict": "replace",
            "body": {"order_id": "7", "customer": "acme"},
        }
    ]


def test_a_column_that_is_asked_for_must_exist(refusal):
    assert "--key-column names 'id', but the columns are 'delay', 'n'" in refusal(
        "delay,n\n5m,1\n", "--key-column", "id"
    )
    assert "--key-column names 'id'" in refusal('{"delay": "5m", "n": 1}\n', "--key-column", "id")
    assert "--fields names 'm'" in refusal('{"delay": "5m", "n": 1}\n', "--fields", "n,m")


def test_a_line_of_json_may_leave_out_what_another_has(read):
    content = '{"delay": "5m", "userId": 1}\n{"at": "2027-03-04T09:00Z", "userId": 2, "id": "a", "priority": null}\n'
    assert read(content, "--key-column", "id") == [
        {"delay": "5m", "body": {"userId": 1}},
        {"at": "2027-03-04T09:00:00.000Z", "key": "a", "body": {"userId": 2, "id": "a"}},
    ]


def test_an_empty_name_turns_a_usual_column_into_data(read):
    assert read("delay,priority\n5m,high\n", "--priority-column", "") == [{"delay": "5m", "body": {"priority": "high"}}]


def test_one_delay_for_a_list_with_no_times(read):
    content = "Customers\n\nemail,name\nann@example.com,Ann\n"
    assert read(content, "--delay", "2h") == [{"delay": "2h", "body": {"email": "ann@example.com", "name": "Ann"}}]


def test_a_body_column_never_drops_the_others_silently(read, refusal, dry_run):
    content = "delay,To,Body\n5m,ann@example.com,Hello\n"
    assert "there is a body, and also 'To'; pass --body-column 'Body'" in refusal(content)
    assert read(content, "--fields", "to,BODY")[0]["body"] == {"to": "ann@example.com", "BODY": "Hello"}
    assert "'Hello' is not JSON; to send it as it is, pass --content-type" in refusal(content, "--body-column", "body")
    reading = dry_run(content, "--body-column", "body", "--content-type", "text/plain")
    assert reading.messages == [{"delay": "5m", "contentType": "text/plain", "body": "Hello"}]
    assert "left out     'To'" in reading.said


def test_a_body_that_is_neither_json_nor_text(read):
    [message] = read('{"delay": "5m", "body": "<a>é</a>"}\n', "--content-type", "application/octet-stream")
    assert base64.b64decode(message["bodyBase64"]).decode() == "<a>é</a>"


def test_every_fault_is_named_in_the_files_order(refusal):
    content = 'delay,key,priority,note\n5m,a,1,"two\nlines"\n\n5,b,high,x\n5m,a,1,x\n5m,c,101,x\n'
    assert [line.partition(": ")[0] for line in refusal(content).splitlines()[:-1]] == [
        "line 5, column 'delay'",
        "line 5, column 'priority'",
        "line 6, column 'key'",
        "line 7, column 'priority'",
    ]


def test_a_common_fault_does_not_hide_a_rare_one(refusal):
    content = "due,priority\n" + "2027-03-04 09:00,1\n" * 500 + "2027-03-04T09:00Z,high\n"
    said = refusal(content)
    assert said.count("has no UTC offset") == 10 and "line 502, column 'priority'" in said
    assert "and 490 more; --all-faults" in said and "has 501 faults, so nothing was sent" in said
    assert refusal(content, "--all-faults").count("has no UTC offset") == 500


def test_a_repeated_key_needs_a_decision(read, refusal):
    content = "delay,key\n5m,a\n" + "".join(f"5m,k{n}\n" for n in range(2500)) + "6m,a\n"
    assert "line 2503, column 'key': 'a' is also the key on line 2" in refusal(content)
    assert len(read(content, "--on-conflict", "keep")) == 2502


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ('"key": "a\\u0000"', "column 'key': 'a\\x00' holds a NUL"),
        ('"key": "\\ud800"', "line 1"),
        ('"key": "1.23457E+11"', "a long number that a spreadsheet has rounded"),
        ('"group": "#N/A"', "a formula that failed"),
        ('"group": "' + "é" * 257 + '"', "limit of 512 bytes"),
        ('"group": {"a": 1}', "must be a string or a number"),
        ('"priority": 1.5', "is not a whole number from -100 to 100"),
        ('"priority": "1.000"', "is not a whole number from -100 to 100"),
        ('"ttl": 60', "column 'ttl': '60' has no unit"),
        ('"at": "2027-03-04T09:00Z"', "column 'at': has a delay too"),
        ('"body": "' + "x" * (1 << 20) + '"', "column 'body': makes a body of 1,048,578 bytes"),
    ],
    ids=lambda value: value[:24],
)
def test_values_that_the_queue_would_refuse_or_mistake(refusal, fields, words):
    assert words in refusal(f'{{"delay": "5m", {fields}}}\n')


def test_a_files_text_cannot_steer_the_terminal(dry_run):
    for row in ("5m,\x1b[2J\u202e\x9b", "\x1b[2J,x"):
        said = dry_run(f"\x1b]0;title\x07\ndelay,\x1b[31mname\n{row}\n", "-o", "table").said
        assert "\\x1b" in said and not set(said) & set("\x1b\x07\x9b\u202e")
