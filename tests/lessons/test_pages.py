"""The pages, used in a browser."""

import re
import shutil

import av
import browsers
import numpy as np
import pytest
import soundfile
from helpers import write_lesson
from terms import LABELS, NAME, timeline, write_model

from mast_jax.lessons import pages
from mast_jax.lessons.figures import Reading, measure
from mast_jax.main import main

pytestmark = pytest.mark.slow
RATE, SECONDS = 32_000, 60
# The first seven need a copy for listening.
FORMATS = {
    "vbr.mp3": ("mp3", "libmp3lame", {"write_xing": "0"}),
    "dolby.mp4": ("mp4", "ac3", {}),
    "windows.wma": ("asf", "wmav2", {}),
    "apple.aiff": ("aiff", "pcm_s16be", {}),
    "bare.aac": ("adts", "aac", {}),
    "fragments.m4a": ("mp4", "aac", {"movflags": "empty_moov", "frag_duration": "2000000"}),
    "lossless.flac": ("flac", "flac", {}),
    "plain.wav": ("wav", "pcm_s24le", {}),
    "phone.m4a": ("mp4", "aac", {}),
    "voice.opus": ("ogg", "libopus", {}),
}
# Gives the pitch of the first sound that the player makes.
LISTEN = """(() => {
  const context = new AudioContext();
  const analyser = new AnalyserNode(context, {smoothingTimeConstant: 0});
  context.createMediaElementSource(player).connect(analyser).connect(context.destination);
  const levels = new Float32Array(analyser.frequencyBinCount);
  window.heard = new Promise((resolve) => {
    setTimeout(resolve, 30000, 0);
    setInterval(() => {
      context.resume();
      analyser.getFloatFrequencyData(levels);
      const top = Math.max(...levels);
      if (top > -32) resolve(levels.indexOf(top) * context.sampleRate / analyser.fftSize);
    }, 10);
  });
})()"""


def write_clock(path, container, codec, options):
    """Its pitch is 500 Hz, and 100 more each second. Noise swells the first half's bit rate."""
    rate = 48_000 if codec == "libopus" else RATE
    times = np.arange(SECONDS * rate) / rate
    sound = 0.4 * np.sin(2 * np.pi * (500 + 100 * np.floor(times)) * times)
    sound += np.random.default_rng(0).normal(0, 0.05, len(times)) * (times < SECONDS / 2)
    variable = {"flags": "+qscale", "global_quality": "472"}
    quality = {"libmp3lame": variable, "aac": {"aac_coder": "fast"}}.get(codec)
    with av.open(path, "w", container, container_options=options) as file:
        stream = file.add_stream(codec, rate, quality, layout="mono")
        stream.codec_context.bit_rate = 96_000
        frame = av.AudioFrame.from_ndarray(np.float32(sound)[None], "flt", "mono")
        frame.sample_rate, frame.pts = rate, 0
        file.mux([*stream.encode(frame), *stream.encode(None)])


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("pages")
    write_lesson(root / "term" / f"{NAME}.wav")
    for name, form in FORMATS.items():
        write_clock(root / "term" / name, *form)
    arguments = root / "term", "--out", root / "out", "--model", write_model(root / "model")
    assert main(["analyze", *map(str, arguments), "--period", "0.1"]) == 0
    return root


@pytest.fixture(scope="module")
def chromium():
    with browsers.chromium() as page:
        yield page


@pytest.fixture(scope="module")
def firefox():
    with browsers.firefox() as page:
        yield page


@pytest.fixture
def page(chromium):
    chromium.set_viewport_size({"width": 320, "height": 600})
    chromium.emulate_media(media="screen", color_scheme="light")
    return chromium


def second_heard_on_clicking(page, time):
    page.evaluate(LISTEN)
    box = page.evaluate("timeline.getBoundingClientRect().toJSON()")
    page.mouse.click(round(box["x"] + box["width"] * time / SECONDS), round(box["y"]) + 30)
    return round((page.evaluate("heard") - 500) / 100)


def test_only_what_a_browser_would_play_wrongly_is_copied(root):
    copied = {x.name.partition(".")[0] for x in (root / "out-listening").iterdir()}
    assert copied == {name.partition(".")[0] for name in list(FORMATS)[:7]}


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("browser", ["chromium", "firefox"])
def test_the_sound_played_is_the_moment_clicked(root, request, browser, name):
    page = request.getfixturevalue(browser)
    page.goto((root / "out" / name.partition(".")[0] / "index.html").as_uri())
    assert second_heard_on_clicking(page, 41.3) == 41


def test_a_moved_report_takes_its_own_recording_and_no_other(root, page, tmp_path):
    shutil.copytree(root / "out", tmp_path / "out")
    page.goto((tmp_path / "out" / "index.html").as_uri())
    page.click("h3 >> text=vbr.mp3")
    page.wait_for_selector("#missing")
    page.set_input_files("#chooser", root / "term" / f"{NAME}.wav")
    page.wait_for_selector("text=lasts 24 seconds, and this lesson 60")
    assert page.evaluate("player.readyState") == 0
    page.set_input_files("#chooser", root / "term" / "vbr.mp3")
    page.wait_for_selector("#missing", state="hidden")
    page.go_back()
    page.go_forward()
    page.wait_for_function("() => player.readyState > 0 && missing.hidden")
    assert second_heard_on_clicking(page, 41.3) == 41


def test_any_stretch_can_be_reached_and_played_by_keyboard(root, page, tmp_path):
    spans = [(0, 3.5, "l"), (3.5, 20, "g"), (20, 3700, "l")]
    segments = [dict(zip(("start", "end", "label"), span, strict=True)) for span in spans]
    reading = Reading.of(("l", "g"), (), 5, 10)
    soundfile.write(tmp_path / "a.flac", np.zeros(3700 * 8000, np.int16), 8000)
    links, figures = pages.Links("a.flac", 0, ""), measure(segments, reading)
    html = pages.lesson_page(
        "a", links, segments, np.zeros(9), figures, reading, pages.Origin("", False, None)
    )
    (tmp_path / "a.html").write_bytes(html)
    page.goto((tmp_path / "a.html").as_uri())
    for key in ("Tab", "Tab", "End", "ArrowLeft"):
        page.keyboard.press(key)
    assert page.get_by_role("slider").get_attribute("aria-valuetext").startswith("0:04–0:20 group")
    page.keyboard.press("Enter")
    page.wait_for_function("() => player.played.length > 0")
    assert page.evaluate("player.played.start(0)") == pytest.approx(3.5, abs=0.1)
    for key in ("Enter", "Tab", "Enter", "Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    page.wait_for_function("() => player.played.length > 1")
    assert page.evaluate("player.played.start(1)") == pytest.approx(20, abs=0.1)
    for top in (0, 500, 10_000):
        page.evaluate(f"scrollTo(0, {top})")
        assert 0 < page.locator("#player").bounding_box()["y"] < 565
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    assert page.locator("#periods thead th").count() == 5  # A browser repeats these on each sheet.


@pytest.mark.parametrize("browser", ["chromium", "firefox"])
def test_the_page_plays_whom_it_took_for_the_teacher(root, request, browser, tmp_path):
    page = request.getfixturevalue(browser)
    segments = timeline(("teacher", 2), ("student", 39.3), ("teacher", 12), ("group", 6.7))
    reading = Reading.of(("group", "no voice", "student", "teacher"), (), 5, 10)
    write_clock(tmp_path / "a.opus", *FORMATS["voice.opus"])
    rest = measure(segments, reading), reading, pages.Origin("builtin:lesson", True, None)
    html = pages.lesson_page("a", pages.Links("a.opus", 0, ""), segments, np.zeros(9), *rest)
    (tmp_path / "a.html").write_bytes(html)
    page.goto((tmp_path / "a.html").as_uri())
    assert "0:14 23.3% of the talk" in page.evaluate("talk.innerText")
    assert "real meetings of adults" in page.evaluate("document.querySelector('footer').innerText")
    page.evaluate(LISTEN)
    page.evaluate("teacher.querySelector('button').scrollIntoView({block: 'center'})")
    box = page.evaluate("teacher.querySelector('button').getBoundingClientRect().toJSON()")
    page.mouse.click(round(box["x"]) + 5, round(box["y"]) + 5)
    assert round((page.evaluate("heard") - 500) / 100) == 41


def test_the_overview_sorts_and_its_lessons_show_the_same_figures(root, page):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((root / "out" / "index.html").as_uri())
    assert page.locator("#trend a").count() == len(FORMATS) + 1
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    page.select_option("#order", "-seconds")
    assert page.locator("h3").last.inner_text() == f"{NAME}.wav"
    shares = re.findall(r"interaction ([\d.]+%)", page.locator("section").last.inner_text())
    page.locator("h3 a").last.click()
    assert page.inner_text("h1") == page.title() == f"{NAME}.wav"
    assert set(page.locator("#activities td:first-child").all_inner_texts()) == set(LABELS)
    assert not page.locator("img, h1 i").count()
    shares += re.findall(r"(?:interaction\t\S+\t|lesson: )([\d.]+%)", page.inner_text("body"))
    assert len(shares) == 4 and len(set(shares)) == 1
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 23, 28)"
    page.click("text=All lessons")
    assert page.title() == "Overview of lessons"
    assert all(url.startswith(("file:", "data:")) for url in requests)
