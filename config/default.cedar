// Warden's default policy, built into the binary. It is evaluated apart from the files in `policies:`, and a call
// must pass both, so those files can only tighten it.

// By now the caller is authenticated, and the tool is pinned and within the caller's scope.
@id("admitted")
permit (principal, action, resource);
