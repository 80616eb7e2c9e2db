"""What the script that writes a sample store and the test that opens it have in common."""

import hashlib
import json

from clearhead.conversation import Conversation
from clearhead.journal.journal import Journal
from clearhead.packet import packet_of

SETTINGS = {
    "id": "shop",
    "namespace": "ana",
    "budget": 3000,
    "cap": 300,
    "own_tools": True,
    "tools": {"read_file": {"authority": "untrusted"}},
}


def rendered(store, step):
    return packet_of(Conversation.restore(Journal(store), step)).request


def fingerprint(request):
    return hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()
