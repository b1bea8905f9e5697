// Calls to the server, which are repeated until it answers. Each is harmless if it arrives twice.

const RETRY_MS = 1000;
const TIMEOUT_MS = 30000;
const token = new URLSearchParams(location.search).get("token");

export const pause = ms => new Promise(resume => setTimeout(resume, ms));

export function notify(text) {
  const notice = document.getElementById("notice");
  notice.textContent = text;
  notice.hidden = !text;
}

export function send(path, body, options = {}) {
  return fetch(path, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: { "Authorization": `Bearer ${token}`, "Content-Type": "application/json" },
    signal: AbortSignal.timeout(TIMEOUT_MS),
    ...options,
  });
}

// The reply's text, or null if the server refuses the call.
export async function call(path, body, whileAway) {
  for (;;) {
    try {
      const reply = await send(path, body);
      const text = await reply.text();
      notify(reply.ok ? "" : JSON.parse(text).detail);
      if (reply.status < 500) return reply.ok ? text : null;
    } catch {
      notify(`The server does not answer. ${whileAway}`);
    }
    await pause(RETRY_MS);
  }
}
