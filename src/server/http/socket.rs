//! A client's socket. It sends a small reply as one buffer, which costs the kernel less than its head and body apart.
//! hyper could join them too, but would then copy the largest bodies as well.

use std::io::{IoSlice, Result, Write};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

const MAX_JOINED: usize = 2048;

pub struct Socket(pub TcpStream);

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_write_vectored(mut self: Pin<&mut Self>, cx: &mut Context<'_>, parts: &[IoSlice]) -> Poll<Result<usize>> {
        let size: usize = parts.iter().map(|part| part.len()).sum();
        if size > MAX_JOINED {
            return Pin::new(&mut self.0).poll_write_vectored(cx, parts);
        }
        let mut joined = [0; MAX_JOINED];
        let size = joined.as_mut_slice().write_vectored(parts)?;
        self.poll_write(cx, &joined[..size])
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
