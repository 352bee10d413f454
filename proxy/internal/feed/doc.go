// Package feed lets the clients of one query share its upstream watches.
//
// A feed is those watches and a bounded ring of their recent events. A reader
// joins the oldest feed whose ring reaches back to its resourceVersion. If none
// does it opens a feed of its own, and moves over once it has caught up. A
// reader that falls behind the ring is dropped, and holds up nobody.
//
// A shared feed is one cluster-wide watch. Its events are in order, so a reader
// resumes from any version. Each reader is given only its own namespaces.
//
// Any other feed has one watch for each slice, and the apiserver keeps no order
// between them: 105 from one can arrive before 103 from another. A client that
// is cut off in between, and resumes from 105, would lose 103. So:
//
//   - Events wait a few milliseconds and are sorted, which makes this rare.
//   - When it happens anyway, the versions concerned are remembered as suspect.
//     A feed stays open until it knows that of every event that it handed out.
//   - A version that is suspect, or that another process may have handed out,
//     is resumed from only if it is no event. The feed is opened one version
//     earlier to see that, and the reader gets 410 if the event turns up. Until
//     it is known, the events that the client may have had already are held back.
//   - A bookmark is passed on only when every slice has reached it, and no later
//     event has been sent.
//
// The package trusts the apiserver to keep each watch in order and to apply its
// selectors, and its caller to have authorized each reader.
package feed
