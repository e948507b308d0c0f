"""`probe serve` on a broker. It is three processes, so that nothing can delay the tap.

    recorder   taps the broker, makes the visits, and writes the recording
    live       reads the recording as it grows: the index, the alerts, the metrics and the page
    backfill   indexes what was recorded before `live` started, and then ends

Each starts the next, which ends as soon as its parent does. Only the recorder knows the broker.
"""
