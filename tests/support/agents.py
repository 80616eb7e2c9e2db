"""A scripted model for the agent, without a server. It refuses what a provider would."""

from clearhead.agent import Agent
from support.replies import Reply, whole
from support.script import history_of, strings_of
from support.upstream import prompt_tokens
from support.validators import validate


class Model:
    """`script` is a list of replies to use up, or a function from a request to one. An exception is raised."""

    def __init__(self, script, wire="chat"):
        self.script, self.wire, self.requests = script if callable(script) else list(script), wire, []

    def __call__(self, request):
        validate(self.wire, request)
        self.requests.append(request)
        reply = self.script(request) if callable(self.script) else self.script.pop(0)
        if isinstance(reply, BaseException):
            raise reply
        reply = Reply(reply) if isinstance(reply, str) else reply
        return whole(self.wire, reply, request, f"t{len(self.requests)}", prompt_tokens(request))

    def agent(self, name="scripted", **options):
        return Agent(name, self, wire=self.wire, **options)

    @property
    def heard(self):
        """All the text of the last request's last message."""
        return last_text(self.requests[-1])


def last_text(request):
    return "\n".join(strings_of(history_of(request)[-1]))


def all_text(request):
    return "\n".join(strings_of(request))
