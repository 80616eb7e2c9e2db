"""Work out a conversation's bill, risk and signs of harm from its journal. Every figure that we show comes from here.

Start at `auditor.py`.
"""
