"""The web page, in a real Chromium."""

import numpy as np
import pytest
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select
from support.browser import Browser
from support.summaries import GIB, START, made_up_summary, made_up_timeline
from support.waiting import wait_for

from omnistat_lite.analysis.finding import Finding
from omnistat_lite.analysis.summary import Merit, PhaseUsage, ProcessUsage
from omnistat_lite.analysis.timeline import Panel, Timeline
from omnistat_lite.analysis.units import show
from omnistat_lite.report.content import compose
from omnistat_lite.report.html.page import write_html

pytestmark = [pytest.mark.heavy, pytest.mark.xdist_group("browser")]

HOSTILE = """</script><img src=x onerror="alert(1)">$$x^2$$ '&amp; {{1}} @y<!--"""


@pytest.fixture(scope="module")
def chromium():
    with Browser() as browser:
        yield browser


@pytest.fixture
def page(tmp_path):
    return tmp_path / "report.html"


@pytest.fixture
def browser(chromium, page):
    """Whatever a test does, the page must neither complain nor fetch anything."""
    yield chromium
    assert chromium.get_log("browser") == []
    assert {url.partition("#")[0] for url in chromium.requests()} == {page.as_uri()}


def timeline_of(summary, *keys):
    timeline = made_up_timeline(summary)
    return Timeline(timeline.seconds, [panel for panel in timeline.panels if panel.key in keys])


def put(panel, column, buckets, mean, low, high):
    for grid, value in ((panel.mean, mean), (panel.low, low), (panel.high, high)):
        grid[buckets, panel.columns.index(column)] = value


def spans(browser):
    """The seconds at both edges of every plot, from where the browser has drawn the whole of the job's time."""
    return browser.execute_script(
        """return [...document.querySelectorAll(".plot:not([hidden]) .frame")].map((frame) => {
            const [box, all] = [frame, frame.querySelector(".grid, canvas")].map((e) => e.getBoundingClientRect());
            return [box.left, box.right].map((x) => (5400 * (x - all.left)) / all.width);
        })"""
    )


def test_a_small_job_is_told_in_full_with_its_values_gaps_and_phases(browser, page):
    summary = made_up_summary(1, 2)
    summary.findings = [Finding("idle-gpu", "critical", "GPU 1 was never used.", "Ask for --gpus=1.")]
    timeline = timeline_of(summary, "gpu_memory", "cpu")
    timeline.phases = [(0, 3000, "train"), (1000, 2000, "checkpoint")]
    put(timeline.panels[0], "node1 GPU 0", slice(98, 103), 12.3 * GIB, 512 * 2**20, 61 * GIB)
    put(timeline.panels[0], "node1 GPU 1", slice(98, 103), 0, 0, 0)
    write_html(summary, timeline, page)
    browser.open(page)

    content, text = compose(summary), " ".join(browser.find("body").text.split())
    words = [content.title, content.name, *(value for _, value in content.facts)]
    words += [str(tile.value) for tile in content.tiles]
    for section in content.sections:
        words += [section.title, *section.lines]
        words += [" ".join(row.texts) for row in section.table.rows] if section.table else []
    assert [each for each in words if each not in text] == []
    assert browser.find(".finding").text.splitlines()[:2] == ["■ Critical: idle-gpu", "GPU 1 was never used."]
    assert browser.find(".finding").location["y"] < browser.find(".tiles").location["y"]
    assert "To keep this file small" not in text
    assert browser.find("#cpu .phases").text.split() == ["train", "checkpoint"]

    assert browser.hover("#gpu_memory .lines", 100.5 / 400) == [
        "22 min 37 s · train · checkpoint",
        "node1 GPU 0: 12.3 GiB (512 MiB to 61 GiB)",
        "node1 GPU 1: 0 B",
    ]
    assert browser.hover("#cpu .lines", 0.625)[1:] == ["node1: no data"]
    runs = browser.find("#cpu .line").get_attribute("d").split("M")[1:]
    edges = [[float(run.split("L")[end].split()[0]) for end in (0, -1)] for run in runs]
    assert edges == [[0, 3240], [3510, 5400]]  # either side of the gap

    units = ("bytes", "bytes/s", "celsius", "cores", "mhz", "percent", "watts")
    cases = [(value, unit) for unit in units for value in (0, 0.003, 0.4, 7.126, 99.96, 999.7, 1700, 3.3e8)]
    written = browser.execute_script("return arguments[0].map((each) => show(...each))", cases)
    assert written == [show(*each) for each in cases]


def test_zoom_on_one_plot_moves_them_all(browser, page):
    summary = made_up_summary(4, 4)
    write_html(summary, timeline_of(summary, "gpu_power", "memory"), page)
    browser.open(page)
    browser.point("#gpu_power .heat", 0.25).click_and_hold().pause(0.4).perform()  # as a hand may
    browser.point("#gpu_power .heat", 0.5).release().perform()
    browser.settle()
    assert spans(browser) == [pytest.approx([1350, 2700], abs=10)] * 3
    assert browser.find("#node").get_property("value") == ""  # a drag is not a click on a row
    assert browser.hover("#memory .lines", 0.5)[0].startswith("33 min")
    browser.find("#later").click()
    browser.settle()
    assert spans(browser) == [pytest.approx([2025, 3375], abs=15)] * 3
    browser.find("#all-time").click()
    browser.settle()
    assert spans(browser) == [pytest.approx([0, 5400], abs=10)] * 3


def test_hostile_names_stay_text_and_fit_a_narrow_window(browser, page):
    summary = made_up_summary(9, 1)
    summary.job.name = summary.nodes[0].node = summary.gpus[0].node = HOSTILE
    summary.job.user = "not\udcffutf-8"
    summary.processes = [ProcessUsage(HOSTILE, 1, HOSTILE, 1e6, GIB)]
    summary.phases = [PhaseUsage(HOSTILE, START, summary.job.end, 5400)]
    timeline = timeline_of(summary, "gpu_power", "read")
    timeline.phases = [(0, 5400, HOSTILE)]
    write_html(summary, timeline, page)
    browser.open(page)

    assert browser.title == f"Job 48213 {HOSTILE}"
    for selector in ("header p", "#read .phases button", "#phase-key span"):
        assert browser.find(selector).text == HOSTILE
    heading, value = browser.hover("#gpu_power .heat", 0.3, 0.05)
    assert heading.endswith(f" · {HOSTILE}") and value.startswith(f"{HOSTILE} GPU 0: ")
    browser.point("#gpu_power .heat", 0.3, 0.05).click().perform()
    assert browser.find("#read .key").text == HOSTILE
    assert browser.hover("#read .lines", 0.3)[1].startswith(f"{HOSTILE}: ")
    assert browser.find_elements("css selector", "img") == []

    browser.set_window_size(360, 900)
    try:
        browser.settle()
        assert browser.execute_script("return document.body.scrollWidth <= document.body.clientWidth")
    finally:
        browser.set_window_size(1200, 900)


@pytest.mark.full
def test_a_thousand_noisy_nodes_fit_and_one_gpu_can_be_found(browser, page):
    summary = made_up_summary(1000, 8)
    timeline, random = made_up_timeline(summary, buckets=133), np.random.default_rng(1)
    for panel in timeline.panels:
        low, mean, high = np.sort(random.uniform(0, 100, (3, *panel.mean.shape)), axis=0)
        panel.low, panel.mean, panel.high = low, mean, high
    power = timeline.panels[2]
    put(power, "node777 GPU 3", slice(None), 400, 400, 400)
    put(power, "node777 GPU 3", slice(40, 41), 400, 400, 800)
    put(power, "node777 GPU 3", slice(100, 101), np.nan, np.nan, np.nan)
    write_html(summary, timeline, page)
    assert page.stat().st_size < 5_000_000
    browser.open(page)
    assert "with a mean for every" in browser.find("#loss").text
    assert browser.hover("#gpu_power .lines", 40.5 / 133)[-1].endswith(" to 800 W")

    row = (776 * 8 + 3) // 63  # of 127
    browser.point("#gpu_power .heat", 0.5, (row + 0.4) / 127).click().perform()
    assert browser.hover("#gpu_power .lines", 40.5 / 133)[1:] == ["node777 GPU 3: 400 W (400 W to 800 W)"]
    assert browser.hover("#gpu_power .lines", 100.5 / 133)[1:] == ["node777 GPU 3: no data"]
    assert browser.find("#cpu .key").text == "node777"
    Select(browser.find("#node")).select_by_value("node12")
    assert browser.find("#gpu_power .key").text.splitlines() == [f"node12 GPU {card}" for card in range(8)]
    Select(browser.find("#gpu")).select_by_value("6")
    assert browser.find("#gpu_power .key").text == "node12 GPU 6"
    browser.find("#whole-job").click()
    assert "median of 8,000 GPUs" in browser.find("#gpu_power .key").text


def test_a_job_without_samples_has_words_and_no_script(page):
    write_html(made_up_summary(1, 0), Timeline(0, []), page)
    assert "Job 48213" in page.read_text() and "<script" not in page.read_text()


@pytest.mark.full
def test_the_command_writes_a_real_job(browser, page, tool):
    work = "import omnistat_lite, time\nwith omnistat_lite.phase('wait'): time.sleep(0.5)"
    tool("run", "--no-report", "--interval", "0.1", tool.python, "-c", work)
    assert f"the web page is {page}" in tool("report", "--html", str(page)).stderr
    browser.open(page)
    assert browser.find("#memory .phases").text == "wait"


def test_the_flame_graph_is_as_wide_as_the_time_and_keeps_names_as_text(browser, page):
    summary = made_up_summary(1, 1)
    timeline = timeline_of(summary, "cpu")
    timeline.flame = {("app", "main", HOSTILE): 30, ("app", "main"): 20, ("app", "save"): 50}
    write_html(summary, timeline, page)
    browser.open(page)
    browser.execute_script("await flameDrawn")

    def widths():
        boxes = browser.find_elements("css selector", "#flame button")
        return {
            box.text: round(10 * box.size["width"] / browser.find("#flame").size["width"]) for box in boxes
        }

    assert widths() == {"app": 10, "main": 5, "save": 5, HOSTILE: 3}
    browser.find("#flame button[title='main: 50%']").click()
    assert widths() == {"app": 10, "main": 10, HOSTILE: 6}


@pytest.fixture
def many(browser, page):
    """Twelve nodes of two GPUs, with two phases and a figure of merit."""
    summary = made_up_summary(12, 2)
    summary.phases = [PhaseUsage("late", START, summary.job.end, 1000)]
    timeline = timeline_of(summary, "gpu_power", "gpu_memory", "cpu", "memory", "read")
    timeline.phases = [(0, 3000, "early"), (4000, 5000, "late")]
    loss = np.array([[0.002], [-1.5e-4]])
    timeline.panels.insert(
        0, Panel("fom", "loss", "", "merit", np.array([10, 900]), ["loss"], loss, loss, loss)
    )
    put(timeline.panels[2], "node2 GPU 1", slice(None), 123, 123, 123)
    write_html(summary, timeline, page)
    browser.open(page)
    return browser


def shown(browser):
    return [browser.find(f"#{name}").get_property("value") for name in ("node", "gpu", "span")]


def is_in_sight(browser, selector):
    top = browser.execute_script("return arguments[0].getBoundingClientRect().top", browser.find(selector))
    return -1 < top < browser.execute_script("return innerHeight") - 100


def test_values_come_by_keyboard_and_plots_have_names(many):
    merit, heat = many.find("#fom .frame"), many.find("#gpu_power .heat .frame")
    assert (merit.aria_role, merit.accessible_name) == ("image", "loss over time, from -0.00015 to 0.002")
    assert heat.accessible_name.startswith("Heat map of GPU power")
    merit.send_keys(Keys.END)
    assert many.find("#tooltip").text.splitlines() == ["15 min · early", "loss: -0.00015"]
    heat.send_keys(Keys.RIGHT, *[Keys.DOWN] * 3)
    assert many.find("#tooltip").text.splitlines()[1] == "node2 GPU 1: 123 W"
    heat.send_keys(Keys.ENTER)
    assert shown(many)[:2] == ["node2", "1"]


@pytest.fixture
def phone(many):
    metrics = {"width": 360, "height": 700, "deviceScaleFactor": 2, "mobile": True}
    many.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    many.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": True})
    many.refresh()
    many.settle()
    yield many
    many.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": False})
    many.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_on_a_phone_a_tap_gives_the_value_and_tables_keep_their_names(phone):
    phone.tap("#fom .frame", 0.03)
    assert phone.find("#tooltip").text.endswith("loss: 0.002")
    moved = phone.execute_script(
        """const table = arguments[0], left = () => [...table.querySelector("tr").cells].map((c) => c.getBoundingClientRect().left);
        const before = left(); table.scrollLeft = 150; return left().map((x, i) => before[i] - x)""",
        phone.find(".table"),
    )
    assert moved[:2] == [0, 150]


def test_a_table_says_so_just_when_it_has_more_columns_than_fit(phone):
    signs = phone.execute_script(
        """return [...document.querySelectorAll(".table")].map((each) =>
            [each.firstChild.offsetWidth > each.offsetWidth + 1, each.previousSibling.checkVisibility()])"""
    )
    assert {tuple(each) for each in signs} == {(True, True), (False, False)}


@pytest.mark.parametrize("row", [0, 7, 23])
def test_a_tap_on_a_heat_maps_cell_or_name_opens_that_gpu(phone, row):
    node, card = f"node{row // 2 + 1}", str(row % 2)
    name = f"#gpu_power .names button[title='{node} GPU {card}']"
    cell = "#gpu_power .heat .frame"
    for tap in (
        (cell, 0.02, (row + 0.2) / 24),
        (cell, 0.7, (row + 0.8) / 24),
        (name, 0.95, 0.2),
        (name, 0.1, 0.8),
    ):
        phone.tap(*tap)
        assert shown(phone)[:2] == [node, card], tap
        phone.execute_script("byId('whole-job').click()")


def flame_page(browser, page):
    timeline = timeline_of(summary := made_up_summary(1, 1), "cpu")
    timeline.flame = {("app", "main"): 997, ("app", "rare " + "and long " * 12): 3}
    write_html(summary, timeline, page)
    browser.open(page)
    browser.execute_script("await flameDrawn")
    return f"rare {'and long ' * 12}: <1%"


def test_a_narrow_box_of_the_flame_graph_is_read_in_full_by_touch(phone, page):
    words = flame_page(phone, page)
    phone.tap("#flame button[title='app: 100%']")
    phone.tap("#flame-calls button:last-child")
    assert phone.find("#flame-box").text == words
    assert phone.execute_script("return document.body.scrollWidth <= document.body.clientWidth")


def test_a_narrow_box_of_the_flame_graph_is_read_in_full_by_keyboard(browser, page):
    words = flame_page(browser, page)
    browser.find("#flame [tabindex='0']").send_keys(Keys.DOWN)
    assert browser.find("#flame-box").text == "main: 100%"
    browser.press(Keys.RIGHT, Keys.ENTER)
    assert browser.find("#flame-box").text == browser.switch_to.active_element.accessible_name == words
    assert browser.switch_to.active_element.size["width"] == browser.find("#flame").size["width"]


def test_the_bar_of_controls_hides_no_values(many):
    many.execute_script("byId('cpu').querySelector('.frame').scrollIntoView(); scrollBy(0, 160)")
    bar = many.execute_script("return byId('controls').getBoundingClientRect().bottom")
    assert many.execute_script("return byId('cpu').querySelector('.frame').getBoundingClientRect().top") < 0
    many.execute_cdp_cmd("Input.dispatchMouseEvent", {"type": "mouseMoved", "x": 500, "y": bar + 10})
    assert many.find("#tooltip").is_displayed()
    assert many.execute_script("return byId('tooltip').getBoundingClientRect().top") >= bar - 1


@pytest.mark.parametrize("way_back", ["history.back()", "scrollTo(0, 0)"])
def test_a_link_works_again_and_takes_the_focus_along(many, way_back):
    for _ in range(2):
        many.find_element("link text", "late").send_keys(Keys.ENTER)
        many.settle()
        assert is_in_sight(many, "#over-time") and shown(many)[2].startswith("1 h 6 min")
        assert many.press(Keys.TAB).get_attribute("id") == "node"
        many.execute_script(way_back)
        wait_for(lambda: not is_in_sight(many, "#over-time"), "the way back")


def test_every_phase_is_reached_by_tab_and_a_link_shows_all_its_rounds(browser, page):
    summary = made_up_summary(1, 0)
    summary.phases = [PhaseUsage("save", START, summary.job.end, 2)]
    timeline = timeline_of(summary, "cpu", "memory")
    timeline.phases = [(0, 1000, "train"), (1000, 1001, "save"), (1001, 1002, "test"), (4000, 4001, "save")]
    write_html(summary, timeline, page)
    browser.open(page)
    browser.execute_script("byId('all-time').focus()")
    assert [browser.press(Keys.TAB).get_attribute("title") for _ in range(4)] == [
        "train",
        "save",
        "test",
        "save",
    ]
    assert browser.find("#tooltip").text.startswith("save: 1 h 6 min 40 s")
    assert browser.press(Keys.ENTER).get_attribute("title") == "save"
    browser.find_element("link text", "save").click()
    assert spans(browser)[0] == pytest.approx([1000, 4001], abs=5)


def test_a_figure_of_merit_has_the_same_digits_in_the_table_and_the_plot(browser, page):
    summary, values = made_up_summary(1, 0), np.array([[1e4], [1 / 3]])
    summary.figures_of_merit = [Merit("loss", 2, 1 / 3, 5000, 1 / 3, 1e4)]
    panel = Panel("fom", "loss", "", "merit", np.array([10, 900]), ["loss"], values, values, values)
    write_html(summary, Timeline(5400, [panel]), page)
    browser.open(page)
    assert browser.hover("#fom .lines", 0.9)[1] == "loss: 0.333333"
    assert "loss 0.333333 " in browser.find("[aria-label='Figures of merit']").text


def test_a_damaged_address_shows_the_whole_job(many, page):
    for address in (
        "from=12abc&to=99",
        "from=9&to=",
        "from=1e999",
        "from=-5&to=NaN",
        "from=70&to=7",
        "%&=&node=x&gpu=9",
    ):
        many.get("data:,")
        many.get(f"{page.as_uri()}#{address}")
        many.settle()
        assert shown(many) == ["", "", "0 s to 1 h 30 min"], address


@pytest.mark.parametrize("off_centre", [-6, 0, 6])
def test_a_heat_maps_label_opens_its_own_gpu(many, off_centre):
    label = many.find("#gpu_power .names button[title='node3 GPU 0']")
    many.point("#gpu_power .heat", 0.5).move_to_element_with_offset(label, 0, off_centre).click().perform()
    assert shown(many)[:2] == ["node3", "0"]
    assert is_in_sight(many, "#gpu_power")


def test_the_view_stays_in_sight_and_in_the_address(many, page):
    many.point("#read .lines", 0.5)
    Select(many.find("#node")).select_by_value("node7")
    assert is_in_sight(many, "#read")
    many.find("#read .phases button[title=late]").click()
    chosen, address = ["node7", "", "1 h 6 min 40 s to 1 h 23 min 20 s"], many.current_url
    assert (shown(many), spans(many)[-1]) == (chosen, pytest.approx([4000, 5000], abs=5))
    many.refresh()
    many.settle()
    assert (shown(many), is_in_sight(many, "#read")) == (chosen, True)
    many.back()
    many.settle()
    assert shown(many) == ["node7", "", "0 s to 1 h 30 min"]
    many.get("data:,")
    many.get(address)
    many.settle()
    assert (shown(many), is_in_sight(many, "#read")) == (chosen, True)


def test_names_in_tables_are_links_and_the_lowest_is_named(many):
    lowest = many.find('[aria-label="The job\'s use of each GPU"] .strong')
    assert lowest.text.split()[:5] == ["Lowest", "3%", "node3", "GPU", "1"]
    many.execute_script("arguments[0].scrollIntoView({block: 'center'})", lowest)
    lowest.find_element("css selector", "a").click()
    many.settle()
    assert (shown(many)[:2], is_in_sight(many, "#over-time")) == (["node3", "1"], True)
    many.back()
    many.settle()
    assert shown(many)[:2] == ["", ""]
    assert is_in_sight(many, '[aria-label="The job\'s use of each GPU"] .strong')
