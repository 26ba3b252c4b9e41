"""The two tasks, clips and recordings, behind the protocol in base.py."""
