import { follow } from "/rtq/v1/client.js";

const $ = (selector, within = document) => within.querySelector(selector);
const copy = (template) => $(template).content.firstElementChild.cloneNode(true);
let account;

async function refresh() {
  account = await (await fetch("/account")).json();
  $("#credits").textContent = $("body").dataset.credits = account.credits;
  const badge = (state) => Object.assign(copy("#booking"), { className: state });
  $("#bookings").replaceChildren(...account.bookings.map(badge));
  return account.token;
}

async function post(url, body) {
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${account.token}` };
  const request = fetch(url, { method: "POST", headers, body: JSON.stringify(body) });
  const isOk = await request.then((response) => response.ok).catch(() => false);
  $("#problem").hidden = isOk;
  return isOk;
}

function draw(entries) {
  const stored = entries.filter((entry) => entry.kind !== "gap");
  for (const [task, itsEntries] of Map.groupBy(stored, (entry) => entry.task)) {
    const turn = document.getElementById(task) ?? $("main").appendChild(copy("#turn"));
    const all = (kind) => itsEntries.filter((entry) => entry.kind === kind).map((e) => e.value);
    const [message, ...words] = all("emit");
    const question = all("question")[all("answer").length];
    turn.id = task;
    turn.className = all("end")[0] ?? (question ? "open asking" : "open");
    $(".said", turn).textContent = message?.said;
    $(".answer", turn).textContent = words.join("");
    $(".question p", turn).textContent = question?.text;
    const answer = (approved) =>
      post(`/rtq/v1/tasks/${task}/answer`, { question: question.id, approved });
    $(".approve", turn).onclick = () => answer(true);
    $(".decline", turn).onclick = () => answer(false);
  }
}

await refresh();
setInterval(refresh, 1000);
follow(`/rtq/v1/sequences/${account.chat}/stream`, { token: refresh, onchange: draw });
$("#stop").onclick = () => post(`/rtq/v1/sequences/${account.chat}/cancel`);
$("form").onsubmit = async (event) => {
  event.preventDefault();
  if (await post("/messages", { text: $("input").value })) $("form").reset();
};
