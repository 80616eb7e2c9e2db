"""Aider sends the user's files ahead of the latest turns, and its model cannot recall them."""

import pytest
from support.script import Script, noise, text_of
from support.validators import validate

from clearhead import Context


@pytest.mark.parametrize("format", ["chat", "responses", "anthropic", "gemini"])
def test_the_files_in_aiders_chat_stay_whole(format):
    files = f"I have *added these files to the chat* so you can go ahead and edit them.\n\na.py\n{noise(0, 550)}"
    script = Script(format, "Change the greeting.").say("Done.").user(files).say("Ok.")
    context = Context(budget=9_000)
    for turn in range(1, 16):
        request = script.user(f"Explain part {turn}.").request()
        packet = context.prepare({key: value for key, value in request.items() if key != "tools"})
        validate(format, packet.request)
        assert files in text_of(packet.request) and text_of(packet.request).count(noise(0, 550)[-200:]) == 1
        script.say(noise(turn, 80))
    assert packet.checkpoint >= 2
