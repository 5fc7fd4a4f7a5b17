import pytest

from protonbs.text.optimization.filters import CandidateFilter, find_form_error


@pytest.mark.parametrize(
    "text",
    [
        "My card was charged twice.",
        "Where is my parcel?",
        "Das Paket kam nicht an.",
        "iPhone sales keep rising.",
        "The transfer transaction failed.",
        "결제가 실패했어요.",
        "พัสดุของฉันยังมาไม่ถึง",
        "¿Dónde está mi paquete?",
        "我的包裹还没有到。",
        "मेरा पार्सल नहीं आया।",
        "Посылка так и не пришла.",
    ],
)
def test_complete_sentences_pass_in_any_script(text):
    assert find_form_error(text) is None


@pytest.mark.parametrize(
    "text",
    [
        "and then it broke.",
        "It broke because of the.",
        "It broke. I am sad.",
        "Topic: late parcels here.",
        "It was late...",
    ],
)
def test_fragments_are_rejected(text):
    assert find_form_error(text)


def test_copy_is_detected_in_mixed_scripts():
    assert (
        CandidateFilter(["iPhone我的信用卡昨天被重复扣款了两次请帮我退款。"]).find_rejection_reason(
            "我的信用卡昨天被重复扣款了两次。"
        )
        == "copied"
    )
