"""`meshctl node`: keeps a node's firewall as its Envoy's plan has it."""
