"""All that is particular to RabbitMQ."""
