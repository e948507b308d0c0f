"""A capture to events. Bytes in, events out, through these stages:

pcap, sniff       a file or an interface to packets
merging           several files to one run of packets, on one clock
link              a packet to its TCP segment, out of any tunnels
tcp               segments to each connection's ordered bytes; copies from NAT are merged
stream            which protocol a connection speaks
proxies           of a proxy's two legs, one is left out
frames, resp      bytes to AMQP frames or Redis arrays
amqp, redis       what those meant
message_events    Celery's messages to events

`decoder` puts them together. From `frames` and `resp` on, every copy of a packet and every proxied
leg is gone, so a reader counts what it is given.
"""
