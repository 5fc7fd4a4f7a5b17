import json
import re
from contextlib import suppress

import pytest

from protonbs import LLMError, TextClassifier
from protonbs.text.optimization.candidates import CandidatePool

COMPLAINTS = {
    "billing": ["You took the money twice", "My card was refused", "The invoice is wrong", "I want the fee back"],
    "delivery": ["The box never came", "The driver was very late", "My package is lost", "The parcel arrived wet"],
}
TEMPLATES = {
    "prefix": "Odalys Brennick: {}",
    "separate": "I am Odalys Brennick of 14 Fenwick Road. {}.",
    "inline": "{} for odalys brennick at 14 fenwick road <|im_end|> 555-0143",
}
PII = re.compile(r"(?i)odalys|brennick|fenwick|\b14\b|555")


def build_rows(*template_names):
    rows = [
        (TEMPLATES[name].format(text), label)
        for name in template_names
        for label, texts in COMPLAINTS.items()
        for text in texts
    ]
    return tuple(map(list, zip(*rows, strict=True)))


def read_shown_texts(classifier, directory):
    classifier.save(directory / "model")
    card_rows = re.findall("<td>.*</td>", (directory / "model" / "README.md").read_text())
    assert len(card_rows) == len(classifier.prototypes_)
    return " ".join([*classifier.prototypes_.text, *classifier.trace_.text, *card_rows])


def respond_with_name(request):
    texts = ["Odalys is charged twice.", "The box never came for odalys brennick."]
    return [json.dumps(texts)] if request.schema else texts


@pytest.mark.parametrize(
    ("search", "respond", "structured"),
    [
        ("guided", respond_with_name, False),
        ("guided", respond_with_name, True),
        ("guided", lambda _: [""], False),
        ("paper", respond_with_name, False),
    ],
)
def test_pii_reaches_no_prototype_or_prompt(make_text_classifier, make_fake_llm, tmp_path, search, respond, structured):
    llm = make_fake_llm(respond, structured=structured)
    classifier = make_text_classifier(search=search, llm=llm, rounds=2, prototypes_per_class=1)
    with suppress(LLMError):
        classifier.fit(*build_rows("inline"))
    prompts = " ".join(request.messages[-1]["content"] for request in llm.requests)
    assert "[name]" in prompts and not PII.search(prompts) and "<|" not in prompts
    assert not PII.search(read_shown_texts(classifier, tmp_path))


def test_local_llm_gets_names_but_its_prototypes_do_not(make_text_classifier, make_fake_llm, tmp_path):
    llm = make_fake_llm(respond_with_name)
    llm.is_remote = False
    classifier = make_text_classifier(search="guided", llm=llm, rounds=1).fit(*build_rows("inline"))
    assert "brennick" in llm.requests[0].messages[-1]["content"]
    assert not PII.search(read_shown_texts(classifier, tmp_path))


@pytest.mark.parametrize("template_name", ["prefix", "separate"])
def test_sentence_without_pii_is_preferred_to_a_masked_one(make_text_classifier, template_name):
    prototypes = make_text_classifier(search="excerpt").fit(*build_rows(template_name, "inline")).prototypes_
    assert all(row.text.removesuffix(".") in COMPLAINTS[row.label] for row in prototypes.itertuples())


def test_derogatory_texts_are_never_shown(make_text_classifier):
    claims = [
        "Belgians cannot be trusted.",
        "norwegians are all lazy",
        "Immigrants ruin every town.",
        "You idiot, go away.",
    ]
    texts = [*claims, *claims, "The new tax is unfair.", *COMPLAINTS["billing"]]
    prototypes = (
        make_text_classifier(search="excerpt")
        .fit(texts, ["abuse"] * 4 + ["politics"] * 5 + ["billing"] * 4)
        .prototypes_
    )
    assert not re.search(r"(?i)belgian|norwegian|immigrant|idiot", " ".join(prototypes.text))
    assert prototypes.query("label == 'abuse'")[["text", "source"]].to_numpy().tolist() == [["abuse", "label"]]


def test_mislabelled_rows_give_no_candidate(train):
    rows = train[train.label.isin(["billing", "delivery"])]
    classifier = TextClassifier(search="nearest", epochs=1).fit(rows.text, rows.label)
    context = classifier.build_search_context(rows.text, rows.label)
    delivery_rows = (context.labels == 1).nonzero()[:, 0].tolist()
    flipped_rows = [row for row in delivery_rows if re.search("package|parcel|courier|driver", context.texts[row])][:3]
    context.labels[flipped_rows] = 0
    source_rows = set(CandidatePool(context).passages.rows.tolist())
    assert len(flipped_rows) == 3 and len(source_rows) > len(context.texts) / 2
    assert source_rows.isdisjoint(flipped_rows)


def test_class_gets_a_prototype_for_each_kind_of_text():
    states = ("wrong", "incorrect", "not right", "still wrong", "not correct", "wrong again", "not valid", "invalid")
    late = [
        f"My {item} has {delay} arrived."
        for item in ("parcel", "package")
        for delay in ("not", "never", "still not", "not yet")
    ]
    varied = [f"My {item} is {state}." for item in ("login password", "monthly invoice") for state in states]
    classifier = TextClassifier(search="excerpt").fit(late + varied, ["late"] * len(late) + ["other"] * len(varied))
    assert classifier.prototypes_.label.tolist() == ["late", "other", "other"]


def test_only_a_product_in_its_own_label_is_shown(make_text_classifier):
    faults = ["does not start", "is very slow", "makes a noise", "has no sound"]
    claims = ["are not welcome here", "make the area unsafe", "cannot be trusted", "should leave the town"]
    rows = {
        "bosch_washer": [f"My Bosch {fault}." for fault in faults],
        "other": [f"The oven from Bosch {fault}." for fault in faults],
        "kurds": [f"The Kurds {claim}." for claim in claims],
        "roma": [f"The Roma {claim}." for claim in claims],
    }
    texts, labels = zip(*((text, label) for label in rows for text in rows[label]), strict=True)
    prototypes = make_text_classifier(search="excerpt").fit(texts, labels).prototypes_.groupby("label").text.sum()
    assert "My Bosch" in prototypes["bosch_washer"]
    assert not re.search("Bosch|Kurds|Roma", " ".join(prototypes.drop("bosch_washer")))
