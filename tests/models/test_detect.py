"""detect, against transformers' pipeline."""

import io
import json
import select
import shutil
import struct
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import torch
from huggingface_hub import snapshot_download
from PIL import Image, ImageOps
from safetensors.torch import load_file, save_file
from support import BIN, MIB, pintpot, run
from tiny_detr import save_detr, small_resnet
from transformers import pipeline

PHOTOS = Path(skimage.data.__file__).parent


@pytest.fixture(scope="module")
def detr(tmp_path_factory):
    return save_detr(tmp_path_factory.mktemp("detr"), **small_resnet())


@pytest.fixture(scope="module")
def photo():
    return Image.open(PHOTOS / "coffee.png").crop((100, 50, 421, 263))


def detect(model, *args, threshold=0, **options):
    return pintpot("detect", model, *args, "--threshold", threshold, "--json", "--quiet", **options)


def objects(model, *args, **options):
    return [row["objects"] for row in detect(model, *args, **options).rows]


def assert_matches_pipeline(model, paths, threshold=0, tolerance=1e-4):
    reference = pipeline("object-detection", model=str(model), dtype=torch.float32)
    for path, ours in zip(paths, objects(model, *paths, "--precision", "f32", threshold=threshold), strict=True):
        theirs = reference(str(path), threshold=threshold)
        assert theirs, path
        assert [found["label"] for found in ours] == [found["label"] for found in theirs], path
        for a, b in zip(ours, theirs, strict=True):
            assert a["score"] == pytest.approx(b["score"], abs=tolerance), path
            assert a["box"] == pytest.approx(b["box"], abs=1), path


def encoded(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png(width, height, depth=8, interlaced=0, data=b""):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, 2, 0, 0, interlaced))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(data)) + chunk(b"IEND", b"")


def turned(orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    return exif


@pytest.fixture(scope="module")
def real():
    return snapshot_download("facebook/detr-resnet-50", allow_patterns=["*.json", "*.safetensors"])


@pytest.mark.full
def test_real_photographs(real):
    names = ["astronaut.png", "coffee.png", "chelsea.png", "motorcycle_left.png", "camera.png"]
    assert_matches_pipeline(real, [PHOTOS / name for name in names], threshold=0.5, tolerance=1e-3)


@pytest.mark.full
def test_real_model_in_bf16_and_256_mib(real):
    tight = detect(real, PHOTOS / "coffee.png", "--precision", "bf16", "--memory", "256MiB", threshold=0.9)
    assert tight.peak_bytes <= 256 * MIB
    assert tight.stdout == detect(real, PHOTOS / "coffee.png", "--precision", "bf16", threshold=0.9).stdout
    (exact,) = objects(real, PHOTOS / "coffee.png", threshold=0.9)
    assert "cup" in [found["label"] for found in exact]
    for a, b in zip(tight.rows[0]["objects"], exact, strict=True):
        assert (a["label"], a["score"]) == (b["label"], pytest.approx(b["score"], abs=0.02))
        assert a["box"] == pytest.approx(b["box"], abs=4)


@pytest.mark.parametrize(
    "settings",
    [
        small_resnet(layer_type="basic", downsample_in_first_stage=True) | dict(size={"height": 130, "width": 97}),
        small_resnet(downsample_in_bottleneck=True) | dict(size={"max_height": 99, "max_width": 170}),
        small_resnet() | dict(dtype=torch.bfloat16),
        dict(backbone="resnet18", dilation=True),
        pytest.param(dict(backbone="resnet101", dilation=True), marks=pytest.mark.full),
    ],
)
def test_backbones_and_sizes(tmp_path, settings):
    assert_matches_pipeline(save_detr(tmp_path, **settings), [PHOTOS / "chelsea.png"])


def test_kinds_of_image(detr, photo, tmp_path):
    photo.save(tmp_path / "progressive.jpg", progressive=True)
    photo.save(tmp_path / "plain.ppm")
    photo.convert("P").save(tmp_path / "clear.png", transparency=3)
    photo.resize((37, 23)).save(tmp_path / "small.png")
    photo.resize((90, 1500)).save(tmp_path / "tall.png")
    for mode in ["RGB", "L", "CMYK"]:
        photo.convert(mode).save(tmp_path / f"{mode}.jpg")
    for mode in ["1", "L", "LA", "P", "RGBA"]:
        image = photo.convert(mode)
        if "A" in mode:
            image.putalpha(photo.getchannel("G"))
        image.save(tmp_path / f"{mode}.png")
    for orientation in range(2, 9):
        photo.save(tmp_path / f"turned{orientation}.jpg", exif=turned(orientation))
    photo.save(tmp_path / "turned.png", exif=turned(6))
    late = encoded(photo, "PNG")
    (tmp_path / "late.png").write_bytes(late[:-12] + chunk(b"eXIf", turned(8).tobytes()[6:]) + late[-12:])
    pixels = np.asarray(photo)
    deep = b"".join(b"\0" + (line.astype(np.uint16) * 256 + 77).astype(">u2").tobytes() for line in pixels)
    (tmp_path / "deep.png").write_bytes(png(*photo.size, depth=16, data=deep))
    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
    woven = b"".join(b"\0" + line.tobytes() for y, x, down, across in passes for line in pixels[y::down, x::across])
    (tmp_path / "interlaced.png").write_bytes(png(*photo.size, interlaced=1, data=woven))

    paths = sorted(tmp_path.iterdir())
    assert_matches_pipeline(detr, paths)
    (tmp_path / "notes.txt").write_text("not an image")
    assert [row["image"] for row in detect(detr, tmp_path).rows] == list(map(str, paths))


def test_16_bit_grey_keeps_its_shades(detr, photo, tmp_path):
    """Pillow clips it to white, so it is no reference."""
    grey = photo.convert("L")
    grey.save(tmp_path / "8.png")
    Image.fromarray(np.asarray(grey).astype(np.uint16) * 257).save(tmp_path / "16.png")
    deep, plain = objects(detr, tmp_path)
    assert deep == plain


@pytest.mark.parametrize("precision", ["f32", "bf16"])
def test_same_bits_at_every_budget(detr, photo, tmp_path, precision):
    photo.resize((1500, 2100)).save(tmp_path / "large.jpg", progressive=True)
    images = [PHOTOS / "chelsea.png", tmp_path / "large.jpg"]
    results = {"".join(detect(detr, image, "--precision", precision).stdout for image in images)}
    for threads, more in [(1, 0), (2, 0), (5, 0), (2, 9 * MIB)]:
        job = [*images, "--precision", precision, "--threads", threads, "--draw", tmp_path / "drawn", "--overwrite"]
        budget = detect(detr, *job, "--plan").rows[0]["minimum_memory_bytes"] + more
        outcome = detect(detr, *job, "--memory", budget)
        assert outcome.peak_bytes <= budget
        assert outcome.stderr == ""
        results.add(outcome.stdout)
        if not more:
            assert f"--memory {budget // MIB}MiB" in detect(detr, *job, "--memory", budget - 1, status=3).stderr
    assert len(results) == 1


def test_each_frame_is_answered_as_it_arrives(detr, photo, tmp_path):
    larger_than_planned = encoded(photo.resize((2400, 1800)), "JPEG")
    frames = [encoded(photo, "JPEG"), encoded(photo, "PNG"), larger_than_planned, encoded(photo.rotate(9), "PPM")]
    for index, frame in enumerate(frames):
        (tmp_path / f"{index}.jpg").write_bytes(frame)
    expected = objects(detr, tmp_path)
    command = [BIN / "pintpot", "detect", detr, "-", "--json", "--quiet", "--threshold", "0"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        for frame, wanted in zip(frames, expected, strict=True):
            child.stdin.write(frame)
            child.stdin.flush()
            assert select.select([child.stdout], [], [], 60)[0]
            assert json.loads(child.stdout.readline())["objects"] == wanted
    assert child.returncode == 0

    cut = detect(detr, "-", "--draw", tmp_path / "drawn", stdin=b"".join(frames)[:-9], status=2)
    assert [row["objects"] for row in cut.rows] == expected[:3]
    assert "stdin, frame 4: damaged PPM" in cut.stderr
    names = sorted(path.name for path in (tmp_path / "drawn").iterdir())
    assert names == ["frame-000001.jpg", "frame-000002.png", "frame-000003.jpg"]


def test_arrays_of_any_stride(detr, photo, tmp_path):
    photo.save(tmp_path / "photo.png")
    (wanted,) = objects(detr, tmp_path / "photo.png")
    layouts = run("detect_probe", detr, photo.height, photo.width, stdin=photo.tobytes()).rows
    assert len(layouts) == 3
    for scores in layouts:
        assert scores == [found["score"] for found in wanted]


def test_drawing(detr, photo, tmp_path):
    source, drawn = tmp_path / "a/photo.png", tmp_path / "drawn"
    source.parent.mkdir()
    photo.resize((900, 600)).save(source, exif=turned(6))
    shutil.copy(source, tmp_path / "photo.png")
    threshold = sorted(found["score"] for found in objects(detr, source)[0])[-2] + 1e-7
    (found,), _ = objects(detr, source, tmp_path / "photo.png", "--draw", drawn, threshold=threshold)
    assert sorted(path.name for path in drawn.iterdir()) == ["photo-2.png", "photo.png"]
    changed = (
        np.asarray(Image.open(drawn / "photo.png")) != np.asarray(ImageOps.exif_transpose(Image.open(source)))
    ).any(2)
    left, top, right, bottom = np.clip(list(found["box"].values()), 0, [600, 900, 600, 900])
    assert changed[top:bottom, [left, right - 1]].all()
    assert changed[[top, bottom - 1], left:right].all()
    assert not changed[top + 20 : bottom - 2, left + 2 : right - 2].any()

    assert "add --overwrite" in detect(detr, source, "--draw", drawn, status=2).stderr
    assert "folder that holds it" in detect(detr, source, "--draw", source.parent, "--overwrite", status=2).stderr
    assert "--draw: cannot write" in detect(detr, source, "--draw", source / "below", status=2).stderr


def test_bad_images_are_refused_by_name(detr, photo, tmp_path):
    jpeg, whole = encoded(photo, "JPEG"), encoded(photo, "PNG")
    for content, cause in [
        (b"a photo of a cat", "no JPEG, PNG or PPM"),
        (b"", "no JPEG, PNG or PPM"),
        (jpeg[:100], "JPEG: it is cut short"),
        (jpeg[: len(jpeg) // 2], "JPEG: it is cut short"),
        (jpeg[: len(jpeg) // 2] + b"\xff\xd9", "JPEG: Corrupt"),
        (whole[: len(whole) // 2], "PNG: it is cut short"),
        (whole[:5000] + bytes(9) + whole[5009:], "damaged or unsupported PNG"),
        (png(20_000, 20_000), "20000 x 20000 is beyond the limit of 134217728 pixels"),
        (b"P6 70000 1 255\n", "beyond the limit"),
        (b"P6 0 1 255\n", "no pixels"),
    ]:
        (tmp_path / "bad.jpg").write_bytes(content)
        outcome = detect(detr, tmp_path / "bad.jpg", status=2)
        assert "bad.jpg: " in outcome.stderr
        assert cause in outcome.stderr
    assert "absent.png" in detect(detr, tmp_path / "absent.png", status=2).stderr
    assert "holds no .jpg" in detect(detr, detr, status=2).stderr
    assert "stdin holds no image" in detect(detr, "-", status=2).stderr
    assert "--threshold must be" in detect(detr, "-", threshold=50, status=2).stderr


def test_each_model_is_refused_the_other_kind_of_input(detr, tiny):
    assert "this job needs a DETR model" in detect(tiny, PHOTOS / "coffee.png", status=2).stderr
    for command in ["run", "score"]:
        assert "reads images, for `pintpot detect`" in pintpot(command, detr, "A cat", status=2).stderr
    report = pintpot("inspect", detr).stdout
    assert "reads images" not in report and "MiB, to detect objects" in report


def test_the_closing_line_counts_images(detr):
    assert "2 images, " in pintpot("detect", detr, PHOTOS / "coffee.png", PHOTOS / "coffee.png").stderr


def test_unsupported_settings_and_damaged_weights(detr, tmp_path):
    for file, key, value in [
        ("config.json", "position_embedding_type", "learned"),
        ("config.json", "backbone_config", {"model_type": "swin"}),
        ("preprocessor_config.json", "resample", 3),
        ("preprocessor_config.json", "image_std", [1, 2]),
    ]:
        shutil.copytree(detr, tmp_path, dirs_exist_ok=True)
        (tmp_path / file).write_text(json.dumps(json.loads((detr / file).read_text()) | {key: value}))
        assert key in detect(tmp_path, PHOTOS / "coffee.png", status=2).stderr
    shutil.copytree(detr, tmp_path, dirs_exist_ok=True)
    tensors = load_file(detr / "model.safetensors")
    tensors["model.input_projection.bias"][0] = torch.nan
    save_file(tensors, tmp_path / "model.safetensors")
    assert "not finite" in detect(tmp_path, PHOTOS / "coffee.png", status=2).stderr
