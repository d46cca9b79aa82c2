"""The ways to compute: `backend.py` says what one offers, and `choice.py` picks one for a call."""
