"""Bring back what a packet left out, and find what the next decision needs.

A `need` goes to the conversation's `history` and to the `library` of sources. The `policy` admits their candidates,
`matches` weighs them, and `findings` words them. `recall` answers the model's own call, by `refs` or by `search`.
"""
