"""What becomes of a model's text on the page."""

import pytest
from browsing import NO_THINKING, profile
from playwright.sync_api import expect
from serving import HANG

MARKDOWN = r"""# Title

Some **bold**, `a<b` and a [link](https://box.test/a?b=1&c=2). It costs $5 and $6, or $x^2$.

3. three
4. four

| a | b |
|---|--:|
| 1 | 2 |

$$
a
- \frac{1}{2}
$$

```python
def f():
	return "<b>&amp;"
```

With no blank line:
```yaml
---
```
"""

MARKUP = [
    "<script>window.ran = 1</script>",
    '<img src="/seen" onerror="window.ran = 1">',
    'in a line <svg onload="window.ran = 1"><b>bold</b>',
    '<iframe src="/seen"></iframe><style>* { display: none }</style>',
    '<form id="composer"><input name="key"></form><!-- note -->',
]


@pytest.fixture(scope="module")
def shared_tab(browser, shared_server):
    with profile(browser) as open_at:
        yield open_at(shared_server.url)


@pytest.fixture
def tab(shared_tab):
    expect(shared_tab.draft).to_be_enabled()
    shared_tab.new_chat.click()
    return shared_tab


def test_markdown_code_and_mathematics(tab, server):
    answer = tab.ask(server, "Show me", MARKDOWN)
    for selector, texts in {
        "h1, h2": ["Title"],
        "figcaption": ["python", "yaml"],
        "strong": ["bold"],
        "p code": ["a<b"],
        "a[href='https://box.test/a?b=1&c=2'][rel='noopener noreferrer']": ["link"],
        "ol[start='3'] li": ["three", "four"],
        "td[align=right]": ["2"],
        "p math msup": ["x2"],
        "math[display=block] mfrac": ["12"],
        "pre .hljs-keyword": ["def", "return"],
    }.items():
        assert answer.locator(selector).all_text_contents() == texts, selector
    expect(answer).to_contain_text("It costs $5 and $6, or")
    tab.button("Copy code").first.click()
    assert tab.page.evaluate("navigator.clipboard.readText()") == 'def f():\n\treturn "<b>&amp;"'

    same = tab.ask(server, "With other line ends", MARKDOWN.replace("\n", "\r\n"))
    assert same.text_content() == tab.answers.first.text_content()


def test_markup_stays_text(tab, server):
    unknown = server.metric('requests_total{route="other",status="404"}')
    answer = tab.ask(server, MARKUP[1], "\n\n".join(MARKUP))
    assert answer.locator("*").all_text_contents() == MARKUP
    expect(tab.questions).to_have_text([MARKUP[1]])
    expect(tab.chats.first).to_have_text(MARKUP[1])

    links = "[a](javascript:window.ran=1) [b](data:text/html,x) [c](/seen) <javascript:window.ran=1>"
    answer = tab.ask(server, "Links", links, r" $\href{javascript:window.ran=1}{d}$ $\includegraphics{/seen}$")
    expect(answer.locator("[href], [src]")).to_have_count(0)
    answer = tab.ask(server, "An image", f"![cat]({server.url}/seen)\n\n", '```"><img src=/seen>\nx\n```')
    expect(answer.locator("a")).to_have_text("Image: cat")
    expect(answer.locator("img")).to_have_count(0)
    assert tab.page.evaluate("window.ran") is None
    assert server.metric('requests_total{route="other",status="404"}') == unknown

    # Should the page's own code ever try, the browser refuses.
    assert "TrustedHTML" in answer.evaluate("box => { try { box.innerHTML = '<b>' } catch (e) { return e.message } }")
    if not tab.faults:
        tab.page.wait_for_event("console")
    assert "TrustedHTML" in tab.faults.pop()


def test_code_is_code_before_its_end_has_come(tab, server):
    server.will_say(NO_THINKING, "```c\n# a\n\nint b", HANG)
    tab.send("Write")
    expect(tab.reply.locator("pre")).to_have_js_property("textContent", "# a\n\nint b")
    tab.button("Stop").click()


def test_emphasis_has_a_limit(tab, server):
    answer = tab.ask(server, "Stress", f"*{'a' * 998}* and *{'b' * 1000}* and **c**")
    assert answer.locator("em, strong").all_text_contents() == ["a" * 998, "c"]


def test_deep_nesting_is_shown_as_plain_text(tab, server):
    text = ">" * 8000 + " deep"
    assert tab.ask(server, "Nest", text).text_content() == text
    expect(tab.ask(server, "And now", "*fine*").locator("em")).to_have_text("fine")


def test_a_growing_text_looks_as_if_it_had_come_whole(tab):
    """Only its last blocks are read again, so the earlier ones must be final."""
    lines = ["", "", "text", "- item", "  more", "1. one", "    code", "```", "> quote", "# head", "---", "===", "$$"]
    lines += ["| a | b |", "|---|---|", "\tx", "*a", "b*"]
    different = tab.page.evaluate(
        """async (lines) => {
            const { MarkdownView } = await import("./web/text/view.js");
            let seed = 1;
            const below = (limit) => (seed = (seed * 48271) % 2147483647) % limit;
            const schedule = setTimeout;
            const grow = (view, text) => {
                let draw;
                window.setTimeout = (task) => void (draw = task);
                view.show(text, true);
                window.setTimeout = schedule;
                draw();
                return view.element.innerHTML;
            };
            for (let round = 0; round < 40; round++) {
                const text = Array.from({ length: 24 }, () => lines[below(lines.length)]).join("\\n");
                const view = new MarkdownView();
                for (let end = 1; end < text.length; end += 1 + below(6)) grow(view, text.slice(0, end));
                if (grow(view, text) !== grow(new MarkdownView(), text)) return text;
            }
        }""",
        lines,
    )
    assert different is None
