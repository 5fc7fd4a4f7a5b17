import json

from hypothesis import given
from hypothesis import strategies as st

from protonbs.text.llm_parsing import escape_for_prompt, parse_line, parse_list, parse_object
from protonbs.text.optimization.passages import clean_text, split_passages


@given(
    st.lists(st.text(st.characters(categories=["L", "N", "P"]), min_size=1).map(lambda text: "a" + text), min_size=1)
)
def test_parse_list_accepts_json_and_python_quotes(texts):
    assert (
        parse_list(f"Here you are: {json.dumps({'texts': texts})}")
        == parse_list(f"<think>[]</think>{texts!r}")
        == texts
    )


@given(st.text() | st.text("[]{}\"',\\ a1\n:u<|>"))
def test_parsers_accept_arbitrary_text(text):
    assert "\n" not in parse_line(text) and isinstance(parse_object(text), dict) and all(parse_list(text))
    assert "<|" not in escape_for_prompt(text)
    assert not any("\n" in passage for passage in split_passages(clean_text(text)))
