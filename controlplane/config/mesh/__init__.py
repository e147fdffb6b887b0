"""The mesh's settings, which are in the ConfigMap `meshctl`."""
