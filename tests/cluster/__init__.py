"""meshctl installed from its image in a real one-node cluster, which these tests share."""
