import pytest

from tests.support.dialogue import Agent, Wire, documents
from witty_insight.render.markdown import markdown


@pytest.fixture(scope="module")
def document():
    agent = Agent(Wire()).user("What is in them?")
    for number in range(20):
        agent.read(f"file{number}", f"start{number} " + "x" * 3000 + f" end{number}")
    return documents(agent.reply("Only x.").wire.exchanges)[0]


@pytest.mark.parametrize("size", [500, 777, 3000, 9000, 40_000])
def test_it_fits_and_marks_each_cut(document, size):
    text = markdown(document, size)
    assert size * 0.5 < len(text) <= size
    assert "What is in them?" in text
    assert "Only x." in text
    assert text.count("characters cut …]") == text.count("`read result`")
    assert ("[… steps " in text) == (text.count("`read result`") < 20)


def test_with_room_nothing_is_cut(document):
    text = markdown(document, 1 << 62)
    assert ("cut …]" in text, text.count("x" * 3000)) == (False, 20)


def test_recorded_text_cannot_leave_its_fence():
    agent = Agent(Wire()).user("````\n![x](https://x.test)\x1b[2J").reply(None, ("a`b\n# c", {}))
    text = markdown(documents(agent.wire.exchanges)[0], 9000)
    assert "`````\n````\n![x](https://x.test)\\x1b[2J\n`````\n" in text
    assert "`` a`b\\n# c ``" in text
