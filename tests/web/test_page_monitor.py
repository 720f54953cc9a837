"""The monitor, on the figures that scripted_server.cpp makes up."""

from playwright.sync_api import expect
from serving import HANG, ScriptedServer, raw_request

PIXEL = """(canvas, [layer, expert]) => {
    const [x, y] = [(expert + 0.5) * canvas.width / 512, (layer + 0.5) * canvas.height / 4];
    return [...canvas.getContext("2d").getImageData(x, y, 1, 1).data];
}"""


def test_the_map_and_the_plots_follow_the_engine(open_tab, text_files):
    with ScriptedServer(text_files, layers=4) as server:
        tab = open_tab(server.url)
        page = tab.page
        page.set_viewport_size({"width": 1400, "height": 480})
        expect(page.locator("#state")).to_have_text("Ready")
        assert server.censuses == 0
        page.get_by_label("Monitor").first.check()
        expect(page.locator("#expert-shape")).to_have_text("4 layers of 512")
        expect(page.locator("#gauges")).to_contain_text("11 GiB of 12 GiB · 6 GiB experts")

        server.will_say("x" * 30, HANG)
        with server.connect(raw_request("/v1/completions", {"prompt": "a"})):
            expect(page.get_by_label("Queue")).to_contain_text("1 running")
            expect(page.locator("#expert-places li")).to_have_text(
                ["GPU 684 · 50% of uses", "RAM 684 · 25% of uses", "Disk 680 · 25% of uses"]
            )
        expect(page.get_by_label("Replies")).not_to_contain_text("peak 0 ")
        expect(page.get_by_label("Cache hits")).to_contain_text("peak 90%")

        def read_second_cell_of_second_row():
            page.get_by_role("application").focus()
            for key in ["ArrowDown", "ArrowDown", "ArrowRight"]:
                page.keyboard.press(key)
            return page.locator("#expert-reading").text_content()

        assert read_second_cell_of_second_row() == "Layer 1, expert 3: GPU, 0 uses, 0 × the mean"
        page.get_by_label("Sort").press("Space")
        assert read_second_cell_of_second_row() == "Layer 1, expert 1: RAM, 30 uses, 512 × the mean"

        canvas = page.locator("#expert-map")
        gpu, ram, disk, cold = (canvas.evaluate(PIXEL, cell) for cell in [(0, 0), (1, 1), (2, 2), (0, 3)])
        assert [max(range(3), key=pixel.__getitem__) for pixel in (gpu, ram, disk, cold)] == [1, 0, 2, 1]
        assert cold[3] < 80 and min(gpu[3], ram[3], disk[3]) > 200


def test_what_a_model_lacks_is_left_out(tab):
    tab.page.set_viewport_size({"width": 1100, "height": 480})
    tab.page.get_by_label("Both").check()
    expect(tab.page.locator(".plot:visible h2")).to_have_text(["Replies", "Prompts", "Queue", "Memory", "Disk"])
    expect(tab.page.locator(".gauge b")).to_have_text(["RAM", "Requests"])
    expect(tab.page.locator("#experts")).to_be_hidden()
    expect(tab.draft).to_be_visible()
