"""The reading test: can a model that sees only a packet say where the work stands?"""
