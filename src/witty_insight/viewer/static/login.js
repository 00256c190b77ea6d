// The server never sees the step in an address, but a browser carries it through the form's redirect.
document.querySelector("form").action += location.hash;
