import pytest

from tests.support.dialogue import Agent, Wire, stored
from witty_insight.render.markdown import markdown


def trajectory_of(agent):
    with stored(agent.wire.exchanges) as store:
        return store.trajectory("session", "last")


@pytest.fixture(scope="module")
def run():
    agent = Agent(Wire()).user("What is in them?")
    for number in range(20):
        agent.read(f"file{number}", f"start{number} " + "x" * 3000 + f" end{number}")
    return trajectory_of(agent.reply("Only x."))


@pytest.mark.parametrize("size", [500, 777, 3000, 9000, 40_000])
def test_it_fits_and_marks_each_cut(run, size):
    text = markdown(run, size)
    assert size * 0.5 < len(text) <= size
    assert "What is in them?" in text
    assert "Only x." in text
    assert text.count("characters cut …]") == text.count("`read result`")
    assert ("[… steps " in text) == (text.count("`read result`") < 20)


def test_with_room_nothing_is_cut(run):
    text = markdown(run, 1 << 62)
    assert ("cut …]" in text, text.count("x" * 3000)) == (False, 20)


def test_recorded_text_cannot_leave_its_fence():
    agent = Agent(Wire()).user("````\n![x](https://x.test)\x1b[2J").reply(None, ("a`b\n# c", {}))
    text = markdown(trajectory_of(agent), 9000)
    assert "`````\n````\n![x](https://x.test)\\x1b[2J\n`````\n" in text
    assert "`` a`b\\n# c ``" in text
