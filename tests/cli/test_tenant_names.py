"""The commands, given the name that a client chose, where the store has a tenant before it."""

import json

import pytest
from openai import OpenAI
from support.clients import Agent, through
from support.upstream import Upstream, call

from clearhead import Context, testing, wrap

SAID = [{"role": "user", "content": "The serial is SN-4471."}]


@pytest.fixture(autouse=True)
def store(monkeypatch):
    monkeypatch.setenv("CLEARHEAD_STORE", "journal.db")


def talk(tenant):
    with Context(id="ticket", namespace="ann", tenant=tenant) as context:
        context.prepare({"model": "gpt-4o", "messages": SAID})
        context.beliefs.remember(context.beliefs.add("fact", f"Served by {tenant}").claim.id, "for later")


def wrapped(**settings):
    with (
        Upstream(["Noted."]) as upstream,
        wrap(OpenAI(base_url=f"{upstream.url}/v1", api_key="k"), **settings) as client,
    ):
        client.chat.completions.create(model="gpt-4o", messages=SAID)


def test_a_wrapped_conversation_is_found_by_the_id_that_it_was_given(command):
    wrapped(id="ticket")
    name = json.loads(command("show", "ticket", "--json").out)["conversation"]
    assert name.startswith("key-") and name.endswith(":ticket")
    assert json.loads(command("why", "SN-4471", "ticket", "--json").out)["seen"]
    assert command("ui", "ticket", "--html", "page.html").out == f"Wrote {name} to page.html\n"


def test_a_context_with_the_same_tenant_opens_a_wrapped_conversation():
    wrapped(id="ticket", tenant="acme")
    with Context(id="ticket", tenant="acme") as context:
        testing.assert_seen(context, "SN-4471")


@pytest.mark.parametrize("tenant", [None, "acme:", "acme%3A", "acme:ticket"])
def test_no_header_reaches_another_tenants_conversation_or_memory(tenant):
    talk("acme")
    headers = {"x-clearhead-conversation": "acme:ticket", "x-clearhead-namespace": "acme:ann"}
    searches = [call("context_recall", query=query) for query in ("serial", "served")]
    with Upstream([*searches, "Nothing."]) as upstream, through("wrap", "chat", upstream, "journal.db") as client:
        agent = Agent("chat", client)
        agent.headers = headers | ({"x-clearhead-tenant": tenant} if tenant else {})
        agent.ask()
    assert not any(said in json.dumps(upstream.requests) for said in ("SN-4471", "Served by"))


def test_a_namespace_is_listed_without_its_tenant(command):
    talk("acme")
    assert "Served by acme" in command("show", "--memory", "ann").out


def test_a_name_that_several_tenants_have_is_refused_with_their_names(command):
    for number in range(7):
        talk(f"t{number}")
    assert command("show", "ticket").err.endswith("t3:ticket, t4:ticket and 2 more\n")
    assert "the store has t0:ann, t1:ann" in command("show", "--memory", "ann").err


def test_an_exact_name_wins(command):
    talk(None)
    talk("acme")
    assert command("show", "ticket").out.startswith("ticket, step 1")
    assert "Served by None" in command("show", "--memory", "ann").out


@pytest.mark.parametrize(("name", "flags"), [("ticket", []), ("ann", ["--all", "--namespace"])])
def test_forget_neither_guesses_a_tenant_nor_reports_success_without_one(command, name, flags):
    talk("acme")
    refused = command("forget", *flags, name)
    assert refused.code == 1 and f"the store has acme:{name}" in refused.err
    assert command("forget", *flags, f"acme:{name}").out.endswith("and 1 memory.\n")
