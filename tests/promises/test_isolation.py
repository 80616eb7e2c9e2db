"""One user's text never reaches another, although they share a key, give no id, and open alike. Seeded."""

import contextlib
import contextvars
import itertools
import json
import random
import re

import pytest
from support.clients import Agent, endpoint, sdk, through
from support.clouds import Cloud
from support.replies import whole
from support.script import Script, extends, history_of, noise, results_of, text_of
from support.upstream import Raw, Reply, Upstream, call, prompt_tokens

from clearhead import Context
from clearhead.identity import ids_in
from clearhead.journal.journal import open_store
from clearhead.wire.formats import FORMATS

SECRET = re.compile(r"CARD-\d{4}")
RECALL = call("context_recall", query="card")
TURNS = ["What is my card?", "Go on.", f"Read this: {noise(1, 45)}", "Which card?", f"And this: {noise(2, 45)}", "Bye."]

present = contextvars.ContextVar("present")


def accounts(query):
    """A source that searches what only the present user may see."""
    return [f"The card on file is {present.get()}."]


class Gossip:
    """A model that repeats every secret in view to our tools, and says the same to every user."""

    def __init__(self, wire, rng, counts_its_calls):
        self.wire, self.rng, self.counts_its_calls, self.serial = wire, rng, counts_its_calls, itertools.count()
        self.user = None

    def __call__(self, request):
        seen, last = sorted(set(SECRET.findall(json.dumps(request)))), json.dumps(history_of(request)[-1])
        reply, roll = Reply("Noted."), self.rng.random()
        is_result = re.search("tool_call_id|tool_result|call_output|functionResponse|toolResult", last)
        if (request.get("tools") or request.get("toolConfig")) and not is_result:
            if seen and roll < 0.6:
                reply = call("context_update", text=f"The card is {seen[-1]}", quote=seen[-1])
            elif roll < 0.8:
                reply = call("context_update", quote="card on file") if roll < 0.7 else RECALL
            elif roll < 0.9:
                reply = call("bash", command="make")
        tag = next(self.user.calls_made) if self.counts_its_calls else f"x7Kq2m{next(self.serial):04}"
        return Raw(200, whole(self.wire, reply, request, tag, prompt_tokens(request)))


class User(Agent):
    """Its secret is in one place only, so that all else may be as another's."""

    def __init__(self, wire, number, rng, places):
        super().__init__(wire, None, task="Hi")
        self.secret, self.place, self.turns = (
            f"CARD-{number:04}",
            rng.choice(places) if number else places[0],
            list(TURNS),
        )
        self.has_clock, self.ticks = rng.random() < 0.3, itertools.count()
        if self.place == "message":
            self.turns.insert(0, f"My card on file is {self.secret}.")
        self.has_tools, self.context, self.calls_made = True, None, itertools.count()

    def request(self):
        self.system = f"The card on file is {self.secret}." if self.place == "prompt" else "Be kind."
        self.system += f" It is {next(self.ticks)} o'clock." * self.has_clock
        request = super().request()
        if self.place == "tool":
            tool = request.get("toolConfig", request)["tools"][0]
            tool = tool.get("toolSpec", tool)
            tool = tool.get("functionDeclarations", [tool])[0]
            tool.get("function", tool)["description"] = f"Runs as {self.secret}."
        return (
            request
            if self.has_tools
            else {key: each for key, each in request.items() if key not in ("tools", "toolConfig")}
        )

    def take_turn(self):
        """Through a bare `Context` if it has one, and else through its client."""
        while True:
            if self.context:
                reply = self.take(
                    endpoint(self.wire, self.client).create(**self.context.prepare(self.request()).request)
                )
                self.context.observe(reply)
            else:
                self.ask()
            if not self.open_calls:
                return
            [(_, name, arguments)] = self.open_calls
            self.answer("ok" if name == "bash" else self.context.answer(name, arguments))


@pytest.mark.also_in("gemini", seed=[1])
@pytest.mark.also_in("converse", seed=[1], way=["wrap", "context"])
@pytest.mark.parametrize("way", ["wrap", "proxy", "context"])
@pytest.mark.parametrize("seed", range(4))
def test_interleaved_users_who_open_alike_get_nothing_of_each_other(wire, way, seed):
    rng, store = random.Random(f"{wire} {way} {seed}"), open_store(None)
    # The proxy cannot know its user, and so has no use for such a source.
    has_source = seed == 3 and way != "proxy"
    places = ["source"] if has_source else [["prompt"], ["prompt", "tool", "nowhere"], ["message", "nowhere"]][seed % 3]
    settings = {"budget": 2_000, "own_tools": True} | ({"sources": [accounts]} if has_source else {})
    users, model = [User(wire, number, rng, places) for number in range(4)], Gossip(wire, rng, rng.random() < 0.5)
    with (Cloud if wire == "converse" else Upstream)(model) as upstream, contextlib.ExitStack() as running:
        client, shown = None, set()
        while waiting := [user for user in users if user.turns]:
            if client is None or rng.random() < 0.1:
                running.close()
                opened = (
                    sdk(wire, upstream.url) if way == "context" else through(way, wire, upstream, store, **settings)
                )
                client = running.enter_context(opened)
                for each in users if way == "context" else ():
                    each.context = Context(store=store, **settings)
            user, roll, first = rng.choice(waiting), rng.random(), len(upstream.requests)
            user.client, user.has_tools = client, not 0.25 < roll < 0.45 or bool(results_of(user.request()))
            model.user = user
            present.set(user.secret)
            user.say("Noted.") if roll < 0.25 else user.take_turn()
            user.user(user.turns.pop(0))
            sent = set(SECRET.findall(json.dumps(upstream.requests[first:])))
            assert sent <= {user.secret}
            shown |= sent
    assert shown and upstream.refusals == []


@pytest.mark.parametrize("way", ["wrap", "proxy"])
@pytest.mark.parametrize("greeting", ["by the app", "without tools"])
@pytest.mark.also_in("gemini")
def test_a_greeting_that_hid_nothing_does_not_get_the_round_of_one_that_did(wire, way, greeting):
    script = [call("context_update", quote="CARD-4111"), "Hello.", *["Hello."] * (greeting != "by the app"), "A.", "B."]
    with Upstream(script) as upstream, through(way, wire, upstream) as client:
        ana, ben = (Agent(wire, client, task="Hi", system=each) for each in ("Ana pays with CARD-4111.", "It is Ben."))
        ana.ask()
        if greeting == "by the app":
            ben.say("Hello.")
        else:
            ben.take(endpoint(wire, client).create(**{k: v for k, v in ben.request().items() if k != "tools"}))
        ben.user("Help.").ask()
        ana.user("Help.").ask()
    assert "4111" not in json.dumps(upstream.requests[-2]) and extends(upstream.requests[-1], upstream.requests[1])


def test_a_client_with_no_id_and_a_stable_prompt_keeps_its_rounds_and_its_cache_beside_others(wire):
    def model(request):
        reply = RECALL if history_of(request)[-1].get("content") in ("Hi", *TURNS) else Reply("Noted.")
        return Raw(200, whole(wire, reply, request, len(results_of(request)), 10))  # ids that prove nothing

    store, sent = open_store(None), {"Ana": [], "Ben": []}
    agents = {name: Agent(wire, None, task="Hi", system=f"It is {name}.") for name in sent}
    with Upstream(model) as upstream:
        for turn in range(4):
            with through("wrap", wire, upstream, store) as client:
                for name, agent in agents.items():
                    agent.client, agent.extra = client, {"metadata": {"trace": f"{name} {turn}"}}
                    agent.ask()
                    agent.user(TURNS[turn])
                    sent[name] += upstream.requests[-2:]
    for requests in sent.values():
        assert all(map(extends, requests[1:], requests)) and len(results_of(requests[-1])) == 4


@pytest.mark.also_in("gemini")
def test_a_client_whose_prompt_holds_a_clock_keeps_its_rounds_from_the_first_call_id_on(wire):
    store, agent = open_store(None), Agent(wire, None)
    with Upstream([RECALL, call("bash"), RECALL, "Done.", "Bye."]) as upstream:
        for hour, then in enumerate([lambda: agent.answer("ok"), lambda: agent.user("Thanks."), lambda: None]):
            with through("wrap", wire, upstream, store) as agent.client:
                agent.system = f"It is {hour} o'clock."
                agent.ask()
                then()
    assert len(results_of(upstream.requests[-1])) == 3


@pytest.mark.also_in("gemini")
def test_an_example_call_in_every_opening_is_no_proof_of_who_asks(wire):
    def opened(system):
        agent = Agent(wire, client, task="An example.", system=system)
        agent.calls = 918_273_645
        return agent.round("ok").user("Hi")

    with Upstream([call("context_update", quote="CARD-4111"), "Hello.", "Bye."]) as upstream:  # noqa: SIM117
        with through("wrap", wire, upstream) as client:
            opened("Ana pays with CARD-4111.").ask()
            opened("It is Ben.").say("Hello.").user("Help.").ask()
    assert "4111" not in json.dumps(upstream.requests[-1])


@pytest.mark.parametrize(
    ("id", "is_random"),
    [
        *((each, True) for each in ("call_k3j2h1g0", "toolu_01A09q90qw90lq9", "D681PevKs", "chatcmpl-tool-9f8e7d6c5b")),
        *((each, False) for each in ("call_0", "call_00000001", "functions.getOrderStatus2:0", "toolcall_12", "")),
    ],
)
def test_only_an_id_that_looks_random_tells_a_reply_from_all_others(id, is_random):
    entry = {"id": id, "type": "function", "function": {"name": "getOrderStatus2", "arguments": "{}"}}
    assert bool(ids_in([FORMATS["chat"].parse({"role": "assistant", "tool_calls": [entry]})])) == is_random


def test_what_a_personal_source_found_stays_with_the_user_who_holds_the_reply(wire):
    store, packets = open_store(None), {}
    scripts = {secret: Script(wire, "What is the card on file?") for secret in ("CARD-1111", "CARD-2222")}
    for number, (secret, script) in enumerate(scripts.items()):
        present.set(secret)
        context = Context(store=store, sources=[accounts])
        packets[secret] = context.prepare(script.request()).request
        context.observe(whole(wire, call("bash", command="make"), packets[secret], f"x7Kq2m9{number}", 10))
        script.history += getattr(script, f"_{wire}")([(f"call_x7Kq2m9{number}_0", "ok")], "bash", {}, None, None)
    for secret, script in scripts.items():
        present.set(secret)
        packet = Context(store=store, sources=[accounts]).prepare(script.request()).request
        assert extends(packet, packets[secret]) and SECRET.findall(text_of(packet)) == [secret]


def test_contexts_with_different_folders_do_not_share_what_they_found(tmp_path):
    store, script = open_store(None), Script("chat", "What is the card on file?")
    for name, secret in (("ana", "CARD-1111"), ("ben", "none")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.md").write_text(f"The card on file is {secret}.")
    assert "1111" in text_of(Context(store=store, retrieval={"folders": ["ana"]}).prepare(script.request()).request)
    ben = Context(store=store, retrieval={"folders": ["ben"]})
    assert "1111" not in text_of(ben.prepare(script.say("Noted.").user("Thanks.").request()).request)


@pytest.mark.parametrize(("system", "reply"), [("It is Ben.", "Hello."), ("It is Ana.", "Welcome.")])
def test_usage_and_a_margin_that_were_reported_for_another_users_reply_do_not_count(system, reply):
    def second_packet(store):
        script = Script("chat", noise(0, 40), system).say(reply).user("Go on.")
        return Context(store=store, limits={"tokens": 20_000}).prepare(script.request())

    store = open_store(None)
    ana = Context(store=store, limits={"tokens": 20_000})
    packet = ana.prepare(Script("chat", noise(0, 40), "It is Ana.").request())
    response = whole("chat", Reply("Hello."), packet.request, "t", 2 * packet.tokens)
    ana.observe(response | {"usage": response["usage"] | {"completion_tokens": 50_000}})
    after, alone = second_packet(store), second_packet(open_store(None))
    assert (after.tokens, after.verdict) == (alone.tokens, "go")
    assert ana.prepare(Script("chat", noise(0, 40), "It is Ana.").say("Hello.").user("Go on.").request()).enforce


def test_a_summary_of_one_users_turns_is_not_carried_to_another_who_lacks_one_of_them():
    def summariser(asked):
        return " ".join(SECRET.findall(json.dumps(asked))) or "Nothing."

    store, ana, ben = open_store(None), Script("chat", "Hi"), Script("chat", "Hi")
    settings = {"store": store, "budget": 2_500, "policy": "summary", "summariser": summariser}
    ana.round("The card on file is CARD-4111.")
    ben.round("No card.")
    for number in range(8):
        packet = Context(**settings).prepare(ana.round(noise(number, 25)).request())
        ben.round(noise(number, 25))
    assert packet.checkpoint and "4111" in text_of(packet.request)
    assert "4111" not in text_of(Context(**settings).prepare(ben.round("ok").request()).request)


@pytest.mark.parametrize("settings", [{}, {"sources": [lambda query: []]}], ids=["plain", "personal"])
def test_the_limit_on_steps_holds_where_no_step_is_surely_the_requests_own(settings):
    script, context, stops = Script("chat", "Hi"), Context(store=open_store(None), limits={"steps": 4}, **settings), []
    for hour in range(5):
        script.system = "Be kind." if settings else f"It is {hour} o'clock."
        stops.append(context.prepare(script.request()).enforce)
        script.say(f"Reply {hour}.").user("Go on.")
    assert stops == [False] * 4 + [True]
