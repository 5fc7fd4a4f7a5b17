"""Decoding, validating and augmenting images."""

import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageCms

from protonbs.data.augmentation import sample_window, warp_images
from protonbs.data.images import convert_to_tensor, hash_images, open_image
from protonbs.standalone import validate_images


def encode_image(image, image_format, **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return {"bytes": buffer.getvalue(), "path": None}


def compute_pixel_error(encoded, expected):
    return np.abs(np.asarray(open_image(encoded), float) - np.asarray(expected.convert("RGB"))).mean()


def test_every_mode_is_decoded_as_a_viewer_shows_it(shapes):
    image = shapes.picture[0]
    gray = image.convert("L")
    gray_16_bit = Image.fromarray(np.asarray(gray).astype(np.uint16) * 257)
    rotated_exif = Image.Exif()
    rotated_exif[ExifTags.Base.Orientation] = 6
    srgb_profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for encoded, expected in [
        (encode_image(gray, "PNG"), gray),
        (encode_image(gray_16_bit, "PNG"), gray),
        (encode_image(gray_16_bit, "TIFF"), gray),
        (encode_image(gray.convert("I"), "TIFF"), gray),
        (encode_image(gray.convert("F"), "TIFF"), gray),
        (encode_image(Image.fromarray(np.asarray(gray, np.float32) / 255), "TIFF"), gray),
        (encode_image(image.quantize(), "GIF"), image),
        (encode_image(image.convert("CMYK"), "JPEG", quality=98), image),
        (encode_image(image.rotate(90), "JPEG", exif=rotated_exif, quality=98), image),
        (encode_image(image.convert("RGBA"), "PNG", icc_profile=srgb_profile), image),
        (encode_image(image, "PNG", icc_profile=b"corrupt"), image),
        (encode_image(image, "WEBP", lossless=True), image),
    ]:
        assert compute_pixel_error(encoded, expected) < 2


@pytest.mark.parametrize(("mode", "options"), [("RGBA", {}), ("LA", {}), ("P", {"transparency": 0})])
def test_transparent_pixels_become_white(mode, options):
    encoded = encode_image(Image.new(mode, (9, 9)), "PNG", **options)
    assert compute_pixel_error(encoded, Image.new("L", (224, 224), 255)) == 0


def test_one_error_lists_all_unreadable_files(shapes, tmp_path):
    (tmp_path / "text.jpg").write_text("not an image")
    (tmp_path / "truncated.png").write_bytes(encode_image(shapes.picture[0], "PNG")["bytes"][:500])
    paths = [tmp_path / name for name in ("text.jpg", "truncated.png", "missing.png")]
    with pytest.raises(ValueError, match=r"(?s)4 of the 5.*text.jpg.*truncated.png.*missing.png"):
        hash_images([shapes.picture[0], *paths, tmp_path])


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF"])
def test_truncated_file_raises_value_error(shapes, image_format):
    content = encode_image(shapes.picture[0], image_format)["bytes"]
    with pytest.raises(ValueError, match="Cannot read image 0"):
        hash_images([{"bytes": content[: len(content) // 2]}])


def test_pixel_limit_is_checked_from_the_header(shapes, monkeypatch):
    monkeypatch.setattr("protonbs.standalone.MAX_PIXELS", 1000)
    with pytest.raises(ValueError, match="limit is 1,000 pixels"):
        open_image({"bytes": encode_image(shapes.picture[0], "PNG")["bytes"][:100]})


@pytest.mark.parametrize(
    "X", ["directory", [None], [float("nan")], [""], [np.zeros((9, 9, 3))], Image.new("L", (9, 9))]
)
def test_invalid_image_list_is_rejected(X):
    with pytest.raises(ValueError, match="image"):
        validate_images(X)


@given(st.text(max_size=5), st.integers(1, 1000))
def test_augmented_copy_has_no_empty_border(content_hash, copy_index):
    window = torch.from_numpy(sample_window(content_hash, copy_index)).float()
    assert window.abs().max() <= 1
    assert warp_images(torch.ones(1, 3, 224, 224), window[None]).min() > 0.999


@pytest.mark.parametrize("copy_index", range(1, 7))
def test_warp_equals_pillows_quad_transform(copy_index, shapes):
    image = shapes.picture[0]
    window = sample_window("hash", copy_index)
    corners = ((window + 1) * image.width / 2).flatten().tolist()
    expected = convert_to_tensor(
        [image.transform(image.size, Image.Transform.QUAD, corners, Image.Resampling.BILINEAR)]
    )
    warped = warp_images(convert_to_tensor([image]), torch.from_numpy(window).float()[None])
    torch.testing.assert_close(warped, expected, rtol=0, atol=1.5 / 255)


@pytest.mark.parametrize(("maximum", "dtype"), [(1023, np.uint16), (4095, np.uint16), (300, np.float32)])
def test_values_far_below_the_range_of_their_type_are_visible(maximum, dtype):
    gradient = np.tile(np.linspace(0, maximum, 224), (224, 1)).astype(dtype)
    row = np.asarray(open_image(Image.fromarray(gradient)))[0, :, 0]
    assert row[0] == 0 and row[-1] > 64 and (row[1:] >= row[:-1]).all()
