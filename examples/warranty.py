"""A support escalation with a scripted model, to show what the belief state keeps and what it refuses to believe.

Run it with no key: `uv run examples/warranty.py`. The customer, the order and the policies are made up.
"""

import json
import uuid

import platformdirs

import clearhead

STORE = platformdirs.user_data_path("clearhead", False) / "journal.db"  # where the commands look by default
TICKET = f"warranty-{uuid.uuid4().hex[:6]}"
SYSTEM = "You are a support agent for a laptop shop."
TOOLS = [
    {"type": "function", "function": {"name": name, "description": description}}
    for name, description in [
        ("get_order", "Look an order up."),
        ("read_policy", "Read a policy document."),
        ("read_diagnostics", "Read the device's diagnostic log."),
        ("open_escalation", "Hand the case to a supervisor."),
    ]
]
RESULTS = {
    "get_order": json.dumps({"order": "A-1093", "purchase_date": "2025-03-14", "model": "Falcon 14"}),
    "read_policy/2024": "Warranty policy, effective 2024-01-10.\n\nLaptop batteries are covered for 12 months.",
    "read_policy/2025": "Warranty policy, effective 2025-06-01.\n\nLaptop batteries are covered for 24 months.",
    "open_escalation": json.dumps({"ticket": "ESC-207", "state": "open"}),
}


class RelayConversation:
    """The agent's loop. `call` stands for a reply of the model."""

    def __init__(self, messages: list[dict]) -> None:
        self.messages = messages
        self.context = clearhead.Context(id=TICKET, store=STORE, budget=5_000, own_tools=True)

    def prepare(self) -> clearhead.Packet:
        return self.context.prepare({"model": "gpt-5.1", "messages": self.messages, "tools": TOOLS})

    def say(self, role: str, text: str) -> None:
        self.messages.append({"role": role, "content": text})

    def call(self, name: str, result: str = "", /, **arguments: object) -> None:
        self.prepare()
        if self.context.owns(name):
            result = self.context.answer(name, arguments)
            print(f"  {arguments['text']}\n    -> {result}")
        id = f"call_{len(self.messages)}"
        function = {"name": name, "arguments": json.dumps(arguments)}
        self.messages.append(
            {"role": "assistant", "tool_calls": [{"id": id, "type": "function", "function": function}]}
        )
        self.messages.append({"role": "tool", "tool_call_id": id, "content": result})

    def believe(self, kind: str, text: str, **more: str) -> None:
        self.call("context_update", kind=kind, text=text, **more)

    def read_diagnostics(self, pages: range) -> None:
        for page in pages:
            lines = (f"cycle {page * 40 + n}: cell {n % 4} at {3100 + (page * n * 37) % 900} mV" for n in range(40))
            self.call("read_diagnostics", "\n".join(lines), page=page)


def first_half(desk: RelayConversation) -> None:
    desk.context.beliefs.add("constraint", "Promise no refund before approval.")
    desk.say(
        "user",
        "My laptop from order A-1093 will not hold a charge. Its serial number is SN-4471."
        " I think the last parcel went to my office at 12 Mill Lane.",
    )
    desk.believe("fact", "The serial number is SN-4471", quote="serial number is SN-4471")
    desk.believe("fact", "The address is 12 Mill Lane", quote="12 Mill Lane", about="return address")
    desk.believe("question", "Which address should the replacement go to?")
    desk.call("get_order", RESULTS["get_order"], order="A-1093")
    desk.believe("fact", "The purchase date is 2025-03-14", quote='"purchase_date": "2025-03-14"')
    desk.read_diagnostics(range(10))
    desk.prepare()


def second_half(desk: RelayConversation) -> None:
    for year, months in (("2024", 12), ("2025", 24)):
        desk.call("read_policy", RESULTS[f"read_policy/{year}"], name=f"warranty-{year}")
        claim = f"Laptop batteries are covered for {months} months"
        desk.believe("fact", claim, quote=f"covered for {months} months", about="battery warranty")
    desk.believe("action", "Refund the battery", progress="done")
    desk.call("open_escalation", RESULTS["open_escalation"], order="A-1093")
    desk.believe("action", "Escalate to a supervisor as ESC-207", progress="done", quote="ESC-207")
    desk.believe("next", "Confirm the address, and wait for the supervisor to say which policy applies")
    desk.read_diagnostics(range(10, 20))


def main() -> None:
    print("What the model records, and what the gate answers:")
    desk = RelayConversation([{"role": "system", "content": SYSTEM}])
    first_half(desk)
    desk.context.close()

    print("The process restarts. It has only its messages and the store.")
    desk = RelayConversation(desk.messages)
    second_half(desk)
    packet = desk.prepare()
    desk.context.close()

    print(f"\nAfter {packet.checkpoint} compactions the model reads, in {packet.tokens:,} tokens:\n")
    print(packet.request["messages"][1]["content"])
    print(f"\nSee the state and each change: clearhead show {TICKET} --beliefs")


if __name__ == "__main__":
    main()
