import { call, pause } from "./server.js";

const REFRESH_MS = 2000;

document.querySelector(".link").addEventListener("focus", event => event.target.select());
for (let shown = null; ; ) {
  await pause(REFRESH_MS);
  if (document.hidden) continue;
  const html = await call("/page/standing", null, "These figures may be out of date.");
  if (html === null) break;
  if (html !== shown) document.getElementById("standing").innerHTML = shown = html;
}
