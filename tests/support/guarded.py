"""A scripted run whose every step goes through one context."""

from clearhead import Context
from support.script import Script, results_of, text_of


class Run:
    def __init__(self, wire="chat", **settings):
        self.script, self.context = Script(wire), Context(**settings)
        self.packets = [self.context.prepare(self.script.request())]

    def send(self):
        self.packets.append(self.context.prepare(self.script.request()))
        return self.packets[-1].verdict

    def call(self, command, *results, **options):
        self.script.round(*results, command=command, **options)
        return self.send()

    def tool(self, name, result, /, **arguments):
        return self.call("", result, tool=name, arguments=arguments or {"id": 7})

    def talk(self, reply, answer):
        self.script.say(reply).user(answer)
        return self.send()

    def is_repeat(self, name="bash", **arguments):
        return self.context.check(name, arguments) == "repeat"

    @property
    def text(self):
        return text_of(self.packets[-1].request)

    @property
    def results(self):
        return list(results_of(self.packets[-1].request).values())
