"""What makes a `Balancer` real. Each provider is a module with one function, imported only once it is needed:

    async def run(context: ProviderContext) -> None

It runs on the replica that holds the Lease, until it is cancelled. It is started again if it raises.
"""
