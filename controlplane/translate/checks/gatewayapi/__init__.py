"""The checks of the Gateway API's objects, and the status that follows from them."""
