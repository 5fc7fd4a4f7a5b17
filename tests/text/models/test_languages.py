import pytest
from tiny_models import save_tiny_encoder

from protonbs.text.models import languages
from protonbs.text.models.encoder import TextEncoder

FOREIGN_TEXTS = {
    "de": ["Mein Paket ist immer noch nicht angekommen.", "Ich kann mich nicht in mein Konto einloggen."],
    "es": ["Me han cobrado dos veces el mismo pedido.", "No puedo iniciar sesión en mi cuenta."],
    "fr": ["Mon colis n'est toujours pas arrivé.", "Je voudrais être remboursé de ma commande."],
    "ru": ["Моя посылка до сих пор не пришла.", "Я не могу войти в свой аккаунт."],
    "ja": ["荷物がまだ届いていません。", "パスワードを忘れてしまいました。"],
}


@pytest.fixture(scope="module")
def encoder():
    return TextEncoder(languages.ENGLISH_ENCODER)


@pytest.mark.parametrize("code", FOREIGN_TEXTS)
def test_foreign_language_is_identified(encoder, train, code):
    texts = [*FOREIGN_TEXTS[code], *train.text[:4]]
    assert languages.find_foreign_languages(texts, encoder)[0] == code


def test_english_with_few_foreign_rows_keeps_english_encoder(encoder, train):
    assert not languages.find_foreign_languages([*train.text, *FOREIGN_TEXTS["de"]], encoder)


def test_default_encoder_follows_language(monkeypatch, encoder):
    requested = []

    def create_encoder(name, max_length):
        requested.append(name)
        return encoder

    monkeypatch.setattr(languages, "TextEncoder", create_encoder)
    with pytest.warns(UserWarning, match="'de'.*multilingual"):
        languages.load_encoder(None, None, FOREIGN_TEXTS["de"])
    languages.load_encoder("named", None, FOREIGN_TEXTS["de"])
    assert requested == [languages.ENGLISH_ENCODER, languages.MULTILINGUAL_ENCODER, "named"]


def test_named_encoder_without_the_vocabulary_is_rejected(make_text_classifier):
    with pytest.raises(ValueError, match="cannot read these texts"):
        make_text_classifier().fit(FOREIGN_TEXTS["ru"] + FOREIGN_TEXTS["de"], [0, 1, 0, 1])


def test_decoder_is_rejected(tmp_path):
    with pytest.raises(ValueError, match="not an encoder"):
        TextEncoder(save_tiny_encoder("gpt2", tmp_path))
