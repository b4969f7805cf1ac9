"""The viewer in Chromium, from a file: clicks and keys in, and what the page then shows."""

import re
import shutil
from xml.etree import ElementTree

import pytest

from igsm.viewer.page import render
from tests.viewer.pages import data_of

playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs chromium")]


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def data(shipped):
    return data_of(shipped / "pair.html")


@pytest.fixture
def page(browser, shipped):
    """No test may make it raise, complain, or load anything."""
    opened, faults = browser.new_page(viewport={"width": 1400, "height": 900}), []
    opened.on("pageerror", lambda error: faults.append(error))
    opened.on("console", lambda message: faults.append(message.text))
    opened.on(
        "request", lambda x: x.url.startswith(("file:", "data:", "blob:")) or faults.append(x)
    )
    opened.goto((shipped / "pair.html").as_uri())
    yield opened
    opened.close()
    assert not faults


def listed(page):
    return [int(x.get_attribute("value")) for x in page.locator("#problems option").all()]


def first_where(data, test):
    """The number of the first problem for whose deep solution that holds, and both."""
    rows = enumerate(zip(data["problems"], data["models"][0]["solutions"], strict=True), 1)
    return next((number, *row) for number, row in rows if test(row[1]))


def tags(page, kind):
    nodes = page.locator(".model").first.locator(f".node:has(.tag.{kind})").all()
    return {
        int(x.get_attribute("data-node")): x.locator(f".tag.{kind}").text_content() for x in nodes
    }


def test_the_filters_keep_the_problems_that_they_name(page, data):
    each = zip(data["problems"], *(model["solutions"] for model in data["models"]), strict=True)
    rows = dict(enumerate(each, 1))
    for name, label, holds in [
        (
            "verdict",
            "only one model is right",
            lambda _, a, b: bool(a["mistake"]) != bool(b["mistake"]),
        ),
        ("verdict", "only deep is right", lambda _, a, b: b["mistake"] and not a["mistake"]),
        ("mistake", "not ready", lambda _, a, b: "not ready" in (a["mistake"], b["mistake"])),
        ("op", "32", lambda problem, *_: problem["op"] == 32),
        ("distractors", "1 to 5", lambda problem, *_: 1 <= problem["distractors"] <= 5),
    ]:
        page.select_option(f"[name={name}]", label)
        assert listed(page) == [number for number, row in rows.items() if holds(*row)] != []
        assert int(re.match(r"Problem (\d+)", page.inner_text("#source"))[1]) in listed(page)
        page.select_option(f"[name={name}]", "any")
    assert len(listed(page)) == 25


def test_pointing_at_a_sentence_a_node_or_a_step_lights_up_the_others(page):
    deep, name = page.locator(".model").first, "Old Town's Village Grocer"
    sentence = page.get_by_text(f"{name} needs nothing.")
    node, step = (deep.locator(kind, has_text=name) for kind in (".node", ".step"))
    for pointed in (sentence, node, step):
        page.hover("h1")
        assert not page.locator(".lit").count()
        pointed.hover()
        assert page.locator("#text .lit").all_inner_texts() == [f"{name} needs nothing."]
        assert deep.locator(".step.lit").all_inner_texts() == [f"1{name}."]
        assert deep.locator(".node.lit .label").all_text_contents() == [
            "Old Town's",
            "Village Grocer",
        ]


def test_a_wrong_solution_opens_at_its_mistake_and_the_step_slider_goes_back(page, data):
    number, problem, solution = first_where(
        data, lambda x: x["mistake"] == "not ready" and x["choices"][2:]
    )
    page.select_option("#problems", str(number))
    deep, at = page.locator(".model").first, len(solution["choices"]) - 1
    deep.locator(".step.wrong").click()
    nodes = [step["node"] for step in solution["steps"]]
    assert page.input_value("#step") == str(at)
    assert tags(page, "known") == {node: str(n) for n, node in enumerate(nodes[:at], 1)}
    assert list(tags(page, "wrong")) == [nodes[at]]
    inputs = [edge["ends"][0] for edge in problem["edges"] if edge["ends"][1] == nodes[at]]
    missing = [problem["nodes"][node]["name"] for node in inputs if node not in nodes[:at]]
    assert missing and all(name in deep.locator(".verdict").inner_text() for name in missing)

    page.fill("#step", "1")
    assert tags(page, "known") == {nodes[0]: "1"} and not tags(page, "wrong")
    shown = {node: float(text.strip("<>%")) for node, text in tags(page, "ready").items()}
    assert shown == pytest.approx(
        {x["node"]: 100 * x["chance"] for x in solution["choices"][1]}, abs=1
    )
    assert (
        deep.locator(".choices .taken td")
        .first.inner_text()
        .startswith(solution["steps"][1]["text"][:-1])
    )


def test_the_layer_slider_colours_by_belief_and_says_where_the_probe_fails(page, data, tmp_path):
    page.select_option("#problems", "2")
    deep, shallow = page.locator(".model").all()
    assert not tags(page, "belief")
    page.fill("#layer", "7")
    beliefs = data["models"][0]["solutions"][1]["beliefs"][6]
    assert tags(page, "belief") == {node: str(belief) for node, belief in enumerate(beliefs)}
    boxes = (
        deep.locator(f".node[data-node='{beliefs.index(end(beliefs))}'] .box") for end in (min, max)
    )
    pale, dark = (
        int(re.search(r"\d+", x.evaluate("x => getComputedStyle(x).fill"))[0]) for x in boxes
    )
    assert pale > 200 and dark < 60
    assert "Layer 7: on op<=12, the probe beats its control at distance 1, 2" in deep.inner_text()
    assert shallow.locator(".trust").inner_text().startswith("Layer 2:")
    nearest = data["models"][0]["probe"]["distances"][0]
    cell = deep.locator(".probe .taken td").first
    assert float(cell.inner_text()) == pytest.approx(100 * nearest["accuracy"][6], abs=0.51)

    for each in data["models"][0]["probe"]["distances"]:
        each["beats"][6] = False
    (tmp_path / "weak.html").write_text(render(data))
    page.goto(f"{(tmp_path / 'weak.html').as_uri()}#layer=7")
    assert "does not beat its control" in page.locator(".trust").first.inner_text()


def test_the_keyboard_reaches_everything_and_the_address_keeps_the_view(page, browser):
    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    press(*["Tab"] * 5, "ArrowDown", "ArrowDown", "Tab", "ArrowRight")
    assert page.locator("#text span").nth(1).get_attribute("class").endswith("lit")
    press("Tab", "Home", "ArrowRight", "Tab", "ArrowRight", "ArrowRight", "ArrowRight")
    page.wait_for_url("**#problem=3&step=1&layer=3")
    press("Tab", "Tab", "ArrowRight", "ArrowRight", "Enter", "Tab")
    assert page.locator(".node:focus.lit").count() == 1
    page.wait_for_url("**#problem=3&step=2&layer=3")
    shared = browser.new_page()
    shared.goto(page.url)
    assert shared.inner_text("main") == page.inner_text("main")
    page.goto(f"{page.url.partition('#')[0]}#problem=999&step=x&layer=-4")
    page.wait_for_url(re.compile(r"#problem=25&step=\d+&layer=0"))


def test_the_longest_problem_fits_a_narrow_window(page):
    page.set_viewport_size({"width": 360, "height": 700})
    page.reload()
    page.select_option("[name=op]", "32")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    first, second = (x.bounding_box() for x in page.locator(".model").all())
    assert second["y"] >= first["y"] + first["height"]
    assert page.locator(".node .box").first.bounding_box()["height"] >= 40  # so it can be read


def test_names_and_outputs_stay_text_on_the_page_and_in_the_saved_graph(page, data, tmp_path):
    text = "</script><!--<img src=x onerror=alert(1)>&amp;{{ 7 * 7 }}"
    model, problem = data["models"][0], data["problems"][0]
    data["rule"] = model["name"] = problem["sentences"][0]["text"] = text
    problem["nodes"][0] |= {"name": text, "lines": [text, "\u00e9\u4e00"]}
    model["solutions"][0]["steps"][0]["text"] = text
    (tmp_path / "odd.html").write_text(render(data))
    page.goto(f"{(tmp_path / 'odd.html').as_uri()}#layer=8")
    assert page.inner_text("main").count(text) == 5 and not page.locator("img").count()
    with page.expect_download() as saved:
        page.get_by_text("Save the graph as SVG").first.click()
    shapes = list(ElementTree.parse(saved.value.path()).iter())
    labels = [x for x in shapes if x.get("class") == "label"]
    assert {text, "\u00e9\u4e00"} < {x.text for x in labels} and len(labels) == 6
    assert all(x.get("fill") and x.get("stroke") for x in shapes if x.tag.endswith("rect"))
