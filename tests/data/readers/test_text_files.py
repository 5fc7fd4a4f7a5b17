from email.message import EmailMessage

import pytest
from data_files import read_texts


@pytest.mark.parametrize(
    ("body", "options"),
    [
        ("The café never sent it.", {"cte": "base64"}),
        ("The café never sent it.", {"cte": "quoted-printable", "charset": "latin-1"}),
        ("<style>p {color: red}</style><p>The caf&eacute;</p><p>never sent it.</p>", {"subtype": "html"}),
    ],
)
def test_an_email_is_its_subject_and_decoded_body(tmp_path, body, options):
    message = EmailMessage()
    message["From"] = "someone@example.org"
    message["Subject"] = "Déjà vu"
    message.set_content(body, **options)
    message.add_attachment("An attached note.", filename="note.txt")
    (tmp_path / "one.eml").write_bytes(bytes(message))
    assert read_texts(tmp_path) == read_texts(tmp_path / "one.eml") == ["Déjà vu\n\nThe café never sent it."]
