"""A seeded source of choices, and the few words that rules and requests share so that they often meet."""

import random

PATHS = ("/", "/api", "/api/", "/api/v1", "/api/v1/items/7", "/api/v2/items", "/admin", "/admin/users", "/a.css")
METHODS = ("GET", "POST", "PUT", "DELETE", "HEAD", "OPTIONS")
HEADERS = {"end-user": ("ada", "adam", "Ada", "bob"), "x-tier": ("gold", "free", "7"), "cookie": ("a=1", "b=2; a=1")}
PARAMETERS = {"v": ("1", "2", "10"), "q": ("a b", "a+b", "a%20b", "é")}
ORIGINS = ("https://shop.example.test", "http://evil.test")


class Dice(random.Random):
    def one(self, *options):
        return self.choice(options)

    def some(self, options, most=2):
        return self.sample(list(options), self.randint(1, min(most, len(options))))

    def chance(self, probability):
        return self.random() < probability

    def several(self, make, least, most):
        return [make() for _ in range(self.randint(least, most))]

    def fields(self, **makers):
        """Each is its probability, and its value or a function that makes one."""
        chosen = {name: make for name, (probability, make) in makers.items() if self.chance(probability)}
        return {name: make() if callable(make) else make for name, make in chosen.items()}

    def few_fields(self, most, **makers):
        """At least one of them."""
        return {name: makers[name]() for name in self.some(makers, most)}
