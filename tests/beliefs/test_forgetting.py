"""Erasing a customer or a tenant, forgetting during a request, and retention."""

import json
import shutil
import time
from contextlib import closing
from pathlib import Path

import pytest
from support.clients import Agent, sdk, through
from support.postgres import lasting
from support.script import Script, extends, text_of
from support.servers import proxy
from support.stored import SETTINGS
from support.upstream import Upstream, call

from clearhead import Context, SettingsError, StoreError, forget
from clearhead.conversation import Conversation
from clearhead.journal import retention
from clearhead.journal.journal import Journal, open_store
from clearhead.proxy.access import Access

DAY = 86_400
REMEMBER = call("context_update", quote="allergic to zzpeanuts", remember="matters for every order")


def stored():
    return b"".join(file.read_bytes() for file in Path().glob("journal.db*"))


def customer(store, tenant, namespace, word):
    """Named and unnamed conversations, a subagent, a memory, a conversation shown it, and one with only a claim."""
    settings = {"store": store, "tenant": tenant, "namespace": namespace}
    first = Context(id=f"t-{namespace}", **settings)
    first.prepare(Script("chat", f"I am allergic to {word}.").request())
    first.beliefs.remember(first.beliefs.add("fact", f"I am allergic to {word}.").claim.id, "for later")
    first.child("Look it up.").prepare(Script("chat", f"Look up {word}.").request())
    assert "I am allergic" in text_of(
        Context(**settings).prepare(Script("chat", f"Any {word} in it?").request()).request
    )
    Context(id=f"mcp-{namespace}", **settings).beliefs.add("fact", f"Avoids {word}.")


def shop(location):
    with closing(open_store(location)) as store:
        customer(store, "shop", "C-881", "zzpeanuts")
        customer(store, "shop-observed", "C-881", "zzpeanuts")
        customer(store, "shop", "C-8811", "zzwalnuts")
        customer(store, "shop two", "C-881", "zzhazels")


def left(location):
    with closing(open_store(location)) as store:
        return {name.partition(":")[0] for name in store.last_written()}, len(store.last_written())


@lasting
@pytest.mark.parametrize("flags", [["--namespace", "shop:C-881"], ["--tenant", "shop", "--namespace", "C-881"]])
def test_one_command_erases_a_customer_after_a_dry_run_and_then_finds_nothing(command, location, flags):
    shop(location)
    tried = command("forget", "--all", *flags, "--dry-run", "--store", location)
    assert tried.out.startswith("Would forget 8 conversations and 2 memories.\n  shop-observed:")
    assert left(location)[1] == 16
    assert command("forget", "--all", *flags, "--store", location).out == "Forgot 8 conversations and 2 memories.\n"
    assert left(location) == ({"shop", "shop%20two"}, 8)
    if location == "journal.db":
        assert b"zzpeanut" not in stored() and b"zzwalnut" in stored() and b"zzhazel" in stored()
    again = command("forget", "--all", *flags, "--store", location)
    assert (again.code, again.err) == (1, "error: the store has nothing of the namespace 'shop:C-881'\n")


@lasting
def test_one_call_erases_a_tenant(location):
    shop(location)
    assert forget(location, tenant="shop", dry_run=True) == (erased := forget(location, tenant="shop"))
    assert (len(erased.conversations), len(erased.memories), left(location)) == (12, 3, ({"shop%20two"}, 4))
    assert b"zzpeanut" not in stored() and b"zzwalnut" not in stored()
    with pytest.raises(StoreError, match="nothing of the tenant 'shop'"):
        forget(location, tenant="shop")
    assert len(forget(location, tenant="shop two").conversations) == 4


def test_a_customer_without_memories_is_erased_but_no_tenant_is_guessed(command):
    Context(id="t", tenant="shop", namespace="ann", store="journal.db").prepare(Script("chat").request())
    assert "the store has shop:ann" in command("forget", "--all", "--namespace", "ann", "--store", "journal.db").err
    assert forget("journal.db", namespace="ann", tenant="shop").conversations == ["shop:t"]


@pytest.mark.parametrize(
    "names", [{}, {"tenant": ""}, {"tenant": "a", "namespace": ""}, {"conversation": "c", "namespace": "n"}]
)
def test_an_empty_or_unclear_name_erases_nothing(names):
    with pytest.raises(SettingsError, match="give forget"):
        forget(open_store(None), **names)


def test_a_misspelt_store_is_an_error_and_is_not_made():
    with pytest.raises(StoreError, match="there is no store at"):
        forget("jounral.db", tenant="shop")
    assert not list(Path().glob("*.db"))


def test_memories_alone_can_be_forgotten_and_the_conversations_with_copies_are_named(command):
    shop("journal.db")
    forgotten = command("forget", "--namespace", "shop:C-8811", "--memories", "--store", "journal.db").out
    assert forgotten.startswith("Forgot 0 conversations and 1 memory.\nWhat was remembered was also shown in shop:c-")
    assert command("forget", "--namespace", "shop:C-8811", "--memories", "--store", "journal.db").code == 1


def test_a_copy_of_the_customers_memory_in_another_namespace_goes_with_the_conversation_that_was_shown_it():
    store = open_store(None)
    Context(id="t", namespace="ann", store=store).prepare(Script("chat").request())
    team = Context(id="t", namespace="team", store=store)
    team.beliefs.remember(team.beliefs.add("fact", "Ann is allergic to zzpeanuts.").claim.id, "for later")
    for id, question in (("shown", "Who is allergic to zzpeanuts?"), ("spared", "When do we open?")):
        Context(id=id, namespace="team", store=store).prepare(Script("chat", question).request())
    assert forget(store, namespace="ann").conversations == ["shown", "t"] and store.search_index.collections() == []


def test_forgetting_a_conversation_takes_its_observed_twin(command):
    with Upstream(lambda _: "Noted.") as upstream, closing(open_store("journal.db")) as store:
        for observe in (True, False):
            with proxy(upstream.url, store, observe, access=Access(tenant="shop")) as url, sdk("chat", url) as client:
                agent = Agent("chat", client, task="I like zzpeanuts.")
                agent.headers = {"x-clearhead-conversation": "t1"}
                agent.ask()
        erased = json.loads(command("forget", "shop:t1", "--store", "journal.db", "--json").out)
        assert erased["conversations"] == ["shop-observed:t1", "shop:t1"] and b"zzpeanut" not in stored()


@pytest.mark.parametrize("id", [None, "t1"])
@pytest.mark.parametrize("moment", [1, 2, 3])
def test_a_forget_during_a_request_stands_and_the_client_still_gets_its_reply(wire, id, moment):
    def model(_):
        if len(upstream.requests) == moment:
            forget("journal.db", namespace="ann", tenant="shop")
        return script.pop(0)

    script, settings = [call("context_recall", query="zzpeanuts"), REMEMBER, "Noted."], {"tenant": "shop", "id": id}
    with (
        Upstream(model) as upstream,
        through("wrap", wire, upstream, "journal.db", namespace="ann", **settings) as client,
    ):
        agent = Agent(wire, client, task="I am allergic to zzpeanuts.")
        agent.ask()
        assert (agent.text, upstream.refusals) == ("Noted.", [])
        assert left("journal.db") == (set(), 0) and b"zzpeanut" not in stored()


def test_hidden_rounds_of_a_forgotten_conversation_do_not_come_back_from_a_cache(wire):
    store, script = open_store(None), [call("context_update", text="Likes zzpeanuts"), "Noted.", "Yes.", "Bye."]
    with Upstream(script) as upstream, through("wrap", wire, upstream, store, id="t1", tenant="shop") as client:
        agent = Agent(wire, client)
        agent.ask()
        agent.user("Sure?").ask()
        forget(store, "t1", tenant="shop")
        agent.user("Thanks.").ask()
    assert "zzpeanuts" not in text_of(upstream.requests[-1]) and store.newest().number == 1


def test_a_context_writes_nothing_beside_a_step_that_was_forgotten(store):
    context = Context(id="t1", namespace="ann", store=store, own_tools=True)
    context.prepare(Script("chat", "I am allergic to zzpeanuts.").request())
    forget(store, "t1")
    assert "long-term memory" in context.answer(*REMEMBER.calls[0])
    context.observe({"usage": {"prompt_tokens": 5, "completion_tokens": 1}})
    assert (store.last_written(), list(context.memory)) == ({}, [])


def test_a_conversation_with_no_step_is_listed(command):
    Context(id="early", store="journal.db").beliefs.add("fact", "Likes zzpeanuts.")
    assert command("show", "--list", "--store", "journal.db").out == "early  (0 steps)\n"


def test_a_customer_is_erased_from_a_store_of_the_first_release_and_what_cannot_be_told_is_named():
    shutil.copy(Path(__file__).parents[1] / "fixtures" / "store-0.1" / "journal.db", "journal.db")
    erased = forget("journal.db", namespace=SETTINGS["namespace"])
    assert (erased.conversations, len(erased.memories), erased.undecided) == (["shop", "shop/sub-1"], 1, ["tools"])


def idle(location, **ages):
    for name, days in ages.items():
        with Context(id=name, store=location, clock=lambda days=days: time.time() - days * DAY) as context:
            context.prepare(Script("chat").request())


def listed(location="journal.db"):
    with closing(open_store(location)) as store:
        return list(store.last_written())


@pytest.mark.parametrize("way", ["context", "wrap"])
def test_retention_in_the_settings_file_is_honoured(way):
    idle("journal.db", old=3, new=1)
    Path("clearhead.toml").write_text('retain = 2\nstore = "journal.db"')
    with Upstream() as upstream, Context() if way == "context" else through(way, "chat", upstream):
        assert listed() == ["new"]


def test_a_context_that_lives_on_keeps_pruning_and_retention_forks_nothing():
    now, script = time.time(), Script("chat")
    idle("journal.db", other=0)
    first = Context(id="c", store="journal.db").prepare(script.request())
    context = Context(id="c", store="journal.db", retain=2, clock=lambda: now)
    assert context.prepare(script.request()) == first and len(context._journal.store.steps("c")) == 1
    for _ in range(3):
        now += DAY
        packet = context.prepare(script.round("ok").request())
    assert (packet.step, listed()) == (4, ["c"])


def test_a_conversation_without_an_id_expires_although_others_that_open_alike_go_on(store, monkeypatch):
    def model(request):
        said = text_of(request).rpartition("\n")[2]
        return call("context_update", text=f"Hidden: {said}") if said.startswith("I like") else "Noted."

    def chat(agent, days_ago, words):
        with monkeypatch.context() as patched:
            patched.setattr(time, "time", lambda: now - days_ago * DAY)
            with through("wrap", "chat", upstream, store, clock=time.time) as agent.client:
                (agent.user(words) if words else agent).ask()

    now, gone, stays = time.time(), Agent("chat", None, task="Hi"), Agent("chat", None, task="Hi")
    with Upstream(model) as upstream:
        for agent, word in ((gone, "zzpeanuts"), (stays, "zzwalnuts")):
            chat(agent, 5, "")
            chat(agent, 5, f"I like {word}.")
        chat(stays, 1, "Still there?")
        assert [retention.prune(store, now - 2 * DAY, dry_run) for dry_run in (True, False, False)] == [1, 1, 0]
        assert b"zzpeanut" not in stored()
        chat(stays, 0, "Thanks.")
        assert extends(upstream.requests[-1], upstream.requests[-2]) and "Hidden" in text_of(upstream.requests[-1])
        assert Conversation.restore(Journal(store), store.newest()).messages
        chat(gone, 0, "Thanks.")
    assert "Hidden" not in text_of(upstream.requests[-1])


@pytest.mark.parametrize("resumed", ["its step", "its message"])
def test_a_line_that_is_resumed_while_it_is_being_pruned_is_left(store, resumed):
    old, script = Context(store=store, clock=lambda: 0), Script("chat", "Hi")
    old.prepare(Script("chat", "Hi").say("Hello.").user("Again.").request())
    Context(store=store).prepare(script.request())

    def overtaken(name, idle):
        Context(store=store).prepare(
            script.say("Hello." if "step" in resumed else "Hey.").user("Again.").say("Yes.").request()
        )
        return trim(name, idle)

    trim, store.trim = store.trim, overtaken
    assert retention.prune(store, DAY) == 0 and Conversation.restore(Journal(store), store.newest()).messages


@lasting
def test_the_prune_command(command, location):
    idle(location, old=3, new=1)
    assert command("prune", "--store", location).code == 2
    assert command("prune", "--retain", 0, "--store", location).code == 1
    assert command("prune", "--retain", 2, "--dry-run", "--store", location).out.startswith("Would forget 1 conv")
    assert json.loads(command("prune", "--retain", 2, "--store", location, "--json").out) == {"conversations": 1}
    assert listed(location) == ["new"]
