"""For `tests/image`: fills the topic `orders`, and then prints each request that its service gets."""

import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic


class Service(BaseHTTPRequestHandler):
    def do_POST(self):
        print(self.rfile.read(int(self.headers["content-length"])).decode(), flush=True)
        self.send_response(204)
        self.end_headers()


broker, service = sys.argv[1:]
config = {"bootstrap.servers": broker}
admin = AdminClient(config)
admin.create_topics([NewTopic("orders", 1)])["orders"].result()
producer = Producer(config)
for number in range(100):
    producer.produce("orders", key="one", value=f"order {number}")
assert producer.flush(60) == 0

host, port = service.split(":")
server = HTTPServer((host, int(port)), Service)
print("ready", flush=True)
server.serve_forever()
