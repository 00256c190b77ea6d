"""Works out what differs between two runs of an agent."""
