"""Bring back what a packet left out, and find what the next decision needs.

A `search_request` goes to the conversation's `history` and to the other `sources`. The `policy` admits their
candidates, and `findings` weighs and words them. `auto_search` starts a search unasked, and `recall` answers the
model's own call. A question in a chat is ranked by `dialogue` and quoted by `chat`.
"""
