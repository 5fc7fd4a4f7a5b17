import pytest

from protonbs.data.pii import mask_contact_details, mask_pii


@pytest.mark.parametrize(
    "pii",
    [
        "first.last+tag@mail.example.co.uk",
        "me (at) example.com",
        "+44 20 7946 0958",
        "(202) 555-0143",
        "4111 1111 1111 1111",
        "GB82 WEST 1234 5698 7654 32",
        "ORD-558213",
        "06\xa012\xa034\xa056\xa078",
        "202\u2011555\n0143",
        "me＠example.com",
        "example.com/u/someone",
        "https://example.com/reset?token=abc",
    ],
)
def test_contact_details_are_fully_masked(pii):
    assert mask_contact_details(f"Use {pii}, please.") in [
        f"Use [{pii_type}], please." for pii_type in ("email", "number", "link")
    ]


def test_names_and_addresses_are_masked_in_any_case():
    text = "Send it to Odalys Brennick at 14 Fenwick Road, please."
    expected = "send it to [name] at [location], please."
    assert [masked.lower() for masked in mask_pii([text, text.lower(), text.upper()])] == [expected] * 3


def test_texts_without_pii_are_unchanged():
    texts = ["Mark my order as delivered.", "pay my bill", "Mi paquete no ha llegado.", "", "!?"]
    assert mask_pii(texts) == texts


def test_name_beyond_the_first_window_is_masked():
    filler = "The parcel is still not here. " * 90
    assert mask_pii([f"{filler}My name is Odalys Brennick."]) == [f"{filler}My name is [name]."]
