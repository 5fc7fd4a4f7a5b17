import os
import re
import shutil
import subprocess

import pytest

from protonbs import report

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on the PATH")
HOSTILE = "<img src=x onerror=alert(1)> " + "x" * 200


@pytest.fixture
def page(make_text_classifier, train):
    labels = train.label.replace("billing", "<script>billing</script>")
    classifier = make_text_classifier().fit(train.text[:60], labels[:60])
    classifier.set_prototype(0, HOSTILE)
    return report(classifier, [f"<b id=mine> {text}" for text in train.text[60:100]], labels[60:100])


def test_report_metrics_match_the_classifier(classifier_per_recipe, held_out):
    before = classifier_per_recipe.prototypes_
    page = report(classifier_per_recipe, held_out.text, held_out.label)
    error_count = int((classifier_per_recipe.predict(held_out.text) != held_out.label).sum())
    assert f"<b>{classifier_per_recipe.score(held_out.text, held_out.label):.1%}</b> of the 80 texts" in page
    assert page.count("<article>") == min(10, error_count) and page.count('stroke="#000"') == error_count
    assert before.equals(classifier_per_recipe.prototypes_)


def test_one_row_is_enough(text_classifier):
    assert "There were none" in report(text_classifier, ["My parcel is late."], ["delivery"])


def test_user_text_is_escaped(page):
    assert "&lt;img" in page and not re.search("<img|<script|<b id|://", page)


def render_in_narrow_window(page, tmp_path):
    """The page's overflow in pixels, and how many images loaded and how many drawings it has."""
    (tmp_path / "report.html").write_text(page, "utf-8")
    (tmp_path / "frame.html").write_text(
        '<iframe src="report.html" width="360" onload="const page = this.contentDocument, root = page.documentElement;'
        "document.title = [root.scrollWidth - root.clientWidth, "
        "[...page.images].filter(image => image.naturalWidth).length, "
        'page.querySelectorAll(`svg`).length]">'
        "</iframe>"
    )
    flags = "--headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update"
    flags += " --disable-sync --disable-quic --allow-file-access-from-files --dump-dom"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " --no-sandbox"
    command = [CHROMIUM, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "frame.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=90).stdout
    return [int(number) for number in re.search("<title>(.*)</title>", dom)[1].split(",")]


@needs_chromium
def test_page_fits_a_narrow_window(page, tmp_path):
    assert render_in_narrow_window(page, tmp_path) == [0, 0, 3]


@needs_chromium
@pytest.mark.parametrize("method", ["pool", "tree"])
def test_a_report_on_images_shows_them_offline(make_image_classifier, shapes, method, tmp_path):
    labels = shapes.label.replace("disc", HOSTILE)
    classifier = make_image_classifier(method=method).fit(shapes.picture[:24], labels[:24])
    images = list(shapes.picture[24:28])
    shifted_labels = list(labels[25:29])
    page = report(classifier, images, shifted_labels)
    assert f"<b>{classifier.score(images, shifted_labels):.1%}</b> of the 4 images" in page
    assert "&lt;img" in page and not re.search("<img src=x|<script|://", page)
    assert render_in_narrow_window(page, tmp_path) == [0, page.count("<img "), 3 + (method == "tree")]
    assert page.count("<img ") >= 3
