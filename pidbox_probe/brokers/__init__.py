"""Live brokers, behind three interfaces: `tap.Tap`, `survey.Survey` and `sender.Sender`.

Each broker has a folder with its connection and its side of each interface.
"""
