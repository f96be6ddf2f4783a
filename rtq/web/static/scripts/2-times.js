// The server writes times in UTC. Only the browser knows the reader's zone.

const TIME_FORMATS = {
  full: new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "medium" }),
  second: new Intl.DateTimeFormat([], { timeStyle: "medium", hourCycle: "h23" }),
  minute: new Intl.DateTimeFormat([], { timeStyle: "short" }),
  zoned: new Intl.DateTimeFormat([], { dateStyle: "full", timeStyle: "long" }),
};

function localiseTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    const moment = new Date(time.dateTime);
    time.title = TIME_FORMATS.zoned.format(moment);
    if (time.dataset.format) time.textContent = TIME_FORMATS[time.dataset.format].format(moment);
  }
}

addEventListener("DOMContentLoaded", () => localiseTimes(document));
