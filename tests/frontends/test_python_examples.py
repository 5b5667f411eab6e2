"""The notebook in a real kernel, and the webcam's program on a video."""

import subprocess
import sys
from pathlib import Path

import cv2
import nbclient
import nbformat
import pytest
from python_support import ENV, PACKAGES
from support import SMOL
from test_detect import PHOTOS
from tiny_detr import save_detr, small_resnet

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
SLOW_CELL = """
import time
slow = model.train(rows, "slow", max_steps=3, batch_size=1, on_report=lambda _: time.sleep(0.3))
"""


def outputs_of_notebook(model, folder, monkeypatch, *more_cells):
    notebook = nbformat.read(EXAMPLES / "tune-try-merge.ipynb", 4)
    for cell in notebook.cells:
        cell.source = cell.source.replace(SMOL, str(model))
    notebook.cells += map(nbformat.v4.new_code_cell, more_cells)
    monkeypatch.setenv("PYTHONPATH", str(PACKAGES))
    monkeypatch.setenv("IPYTHONDIR", str(folder / "ipython"))
    nbclient.execute(notebook, cwd=folder, timeout=300)
    return [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]


def printed(outputs):
    return "".join(output.get("text", "") for output in outputs).strip()


def test_the_notebook_runs_and_shows_progress(chatty, tmp_path, monkeypatch):
    before, preview, _, tried, merged, slow = outputs_of_notebook(chatty, tmp_path, monkeypatch, SLOW_CELL)
    assert "⟦ORDER apples | two | kitchen" in printed(preview)
    assert printed(tried) != printed(before) and printed(merged)
    (bar,) = slow
    assert bar.output_type == "display_data" and "peak memory" in bar.data["text/plain"]


@pytest.mark.full
def test_the_notebooks_own_model_learns(smol, tmp_path, monkeypatch):
    *_, tried, merged = outputs_of_notebook(smol, tmp_path, monkeypatch)
    assert printed(tried) == printed(merged) == "ORDER pears | three | garden"


def watch(video, *args):
    frame = cv2.resize(cv2.imread(str(PHOTOS / "coffee.png")), (320, 240))
    writer = cv2.VideoWriter(str(video), cv2.VideoWriter_fourcc(*"MJPG"), 5, (320, 240))
    for each in (frame, frame * 0, frame):
        writer.write(each)
    writer.release()
    program = [sys.executable, EXAMPLES / "webcam.py", video, "--no-window", *args]
    return subprocess.check_output(program, env=ENV, text=True).splitlines()


def test_the_webcam_program_reports_each_frame(tmp_path):
    detr = save_detr(tmp_path / "detr", **small_resnet())
    first, dark, last = watch(tmp_path / "video.avi", "--model", detr, "--threshold", "0")
    assert first.count("LABEL_") == last.count("LABEL_") == 70 and first != dark


@pytest.mark.full
def test_the_webcam_programs_own_model_finds_the_cup(tmp_path):
    first, dark, last = watch(tmp_path / "video.avi")
    assert "cup" in first and "cup" in last and dark == "nothing"
